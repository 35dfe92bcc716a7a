#include "sandbox/workspace/git_objects.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "base/fd.h"
#include "sandbox/workspace/git_config.h"

#define OBJECT_FILES PATTERNS("[0-9a-f][0-9a-f]/[0-9a-f]*", "pack/pack-*.pack", "pack/pack-*.idx")
#define MISSING " missing"
#define RAW "raw"
#define CHECKED "checked"
#define HOSTS_OBJECTS "../..\n" /* from there */

/* Its path in the guest's folder of objects, if it has come with this parcel; or NULL. */
static const char *as_object(const struct file *file, const struct file *objects)
{
	const char *path = file->path + strlen(objects->path) + 1;

	return file->item && file->guest.type == PARCEL_FILE &&
			       matches_any(path, OBJECT_FILES, FNM_PATHNAME) ?
		       path :
		       NULL;
}

static int put_file(struct tree *tree, const char *folder, const char *name, struct blob blob)
{
	scoped_heap char *path = path_join(folder, name);
	struct parcel_entry entry;
	char target[PATH_MAX];

	if (blob_to_entry(blob, (struct version){ PARCEL_FILE, 0400 }, path, &entry, target) < 0)
		return -1;
	return tree_put(tree, &entry, blob.fd);
}

static int fill(struct merge *merge, const struct checkout *checkout, struct file *objects,
		struct err *e)
{
	scoped_fd folder = open(checkout->scratch, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	scoped_fd alternates = file_in_memory(HOSTS_OBJECTS, strlen(HOSTS_OBJECTS));
	scoped_tree tree = merge_tree(folder);
	const struct file *end = baseline_past(merge->baseline, objects);
	uint64_t size = 0;

	if (put_file(&tree, CHECKED, "info/alternates",
		     (struct blob){ .size = strlen(HOSTS_OBJECTS), .fd = alternates }) < 0)
		return fail_errno(e, "write to %s", checkout->scratch);
	for (const struct file *file = objects + 1; file < end; file++) {
		if (!as_object(file, objects))
			continue;
		size += file->item->entry.header.size; /* which hard links could multiply */
		if (size > merge->size_max)
			return fail(e, "Git's objects are more than the sandbox's disk can hold");
		if (put_file(&tree, RAW, as_object(file, objects),
			     blob_of_item(file->item, merge->parcel)) < 0)
			return fail_errno(e, "write to %s", checkout->scratch);
	}
	return 0;
}

static int list_missing(const struct repository *repository, const char *raw, struct buffer *names,
			struct err *e)
{
	struct git_call list = GIT("cat-file", "--batch-all-objects",
				   "--batch-check=%(objectname)");
	struct git_call check = GIT("cat-file", "--batch-check=present");
	scoped_buffer answers = { 0 };

	list.objects = raw;

	scoped_fd all = check.input_file = git_run(repository, list, e);
	if (all < 0 || git_read(repository, check, &answers, e) < 0)
		return -1;
	for (char *rest = (char *)answers.bytes, *line; (line = strsep(&rest, "\n"));) {
		const char *end = strstr(line, MISSING);

		if (end)
			buffer_printf(names, "%.*s\n", (int)(end - line), line);
	}
	return 0;
}

static int check_missing(struct checkout *checkout, struct err *e)
{
	struct repository *repository = &checkout->repository;
	struct git_call pack = GIT("pack-objects", "--quiet", "--stdout");
	struct git_call check = GIT("index-pack", "--stdin", "--fsck-objects");
	scoped_heap char *raw = path_join(checkout->scratch, RAW);
	scoped_buffer names = { 0 };

	if (list_missing(repository, raw, &names, e) < 0)
		return -1;
	if (!names.len)
		return 0;
	pack.objects = raw;
	pack.input = &names;
	check.input_file = checkout->pack = git_run(repository, pack, e);
	repository->quarantine = path_join(checkout->scratch, CHECKED);
	return checkout->pack >= 0 && git_try(repository, check, e) ? 0 : -1;
}

/* All are taken, since one that is only staged now may be committed by the next sync. */
int git_objects_check(struct merge *merge, struct checkout *checkout, struct err *e)
{
	struct file *objects = checkout_find(merge, checkout, "objects");
	const struct file *end = objects ? baseline_past(merge->baseline, objects) : NULL;
	bool has_any = false;

	for (const struct file *file = objects; objects && ++file < end && !has_any;)
		has_any = as_object(file, objects);
	if (!has_any)
		return 0;
	if (checkout_make_scratch(checkout, e) < 0 || fill(merge, checkout, objects, e) < 0)
		return -1;
	return check_missing(checkout, e);
}

int git_objects_import(struct checkout *checkout, struct err *e)
{
	struct git_call take = GIT("index-pack", "--stdin");
	scoped_fd pack = take.input_file = fd_take(&checkout->pack);

	free(checkout->repository.quarantine);
	checkout->repository.quarantine = NULL;
	return pack < 0 || git_try(&checkout->repository, take, e) ? 0 : -1;
}
