#include "sandbox/workspace/git/quarantine.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "base/fd.h"
#include "sandbox/workspace/git/config.h"

#define OBJECT_FILES PATTERNS("[0-9a-f][0-9a-f]/[0-9a-f]*", "pack/pack-*.pack", "pack/pack-*.idx")
#define PACK_COUNT_OFFSET 8
#define RAW "raw"
#define CHECKED "checked"
#define HOSTS_OBJECTS "../..\n" /* from there */

/* Its path in the guest's folder of objects, if it has come with this archive; or NULL. */
static const char *as_object(const struct file *file, const struct file *objects)
{
	const char *path = file->path + strlen(objects->path) + 1;

	return file->item && file->guest.type == ARCHIVE_FILE &&
			       matches_any(path, OBJECT_FILES, FNM_PATHNAME) ?
		       path :
		       NULL;
}

static int put_file(struct tree *tree, const char *dir, const char *name, struct blob blob)
{
	scoped_heap char *path = path_join(dir, name);
	struct archive_entry entry;
	char target[PATH_MAX];

	if (blob_to_entry(blob, (struct version){ .type = ARCHIVE_FILE, .mode = 0400 }, path,
			  &entry, target) < 0)
		return -1;
	return tree_put(tree, &entry, blob.fd);
}

static int borrow_hosts_objects(struct tree *scratch, const char *dir)
{
	scoped_fd line = file_in_memory(HOSTS_OBJECTS, strlen(HOSTS_OBJECTS));

	return put_file(scratch, dir, "info/alternates",
			(struct blob){ .size = strlen(HOSTS_OBJECTS), .fd = line });
}

static int fill(struct merge *merge, struct tree *scratch, struct file *objects, struct err *e)
{
	const struct file *end = baseline_past(merge->baseline, objects);
	uint64_t size = 0;

	for (const struct file *file = objects + 1; file < end; file++) {
		if (!as_object(file, objects))
			continue;
		size += file->item->entry.header.size; /* which hard links could multiply */
		if (size > merge->size_max)
			return fail(e, "Git's objects are more than the sandbox's disk can hold");
		if (put_file(scratch, RAW, as_object(file, objects),
			     blob_of_item(file->item, merge->archive)) < 0)
			return fail_errno(e, "write %s to a quarantine", file->path);
	}
	return 0;
}

/* With --local, Git leaves out what the host has. A partial clone fails when asked about that. */
static int check_listed(struct checkout *checkout, int names, struct err *e)
{
	struct repository *repository = &checkout->repository;
	struct git_call pack = GIT("pack-objects", "--quiet", "--local", "--stdout");
	struct git_call check = GIT("index-pack", "--stdin", "--fsck-objects");
	scoped_heap char *raw = path_join(checkout->scratch, RAW);
	uint32_t count;

	pack.objects = raw;
	pack.input_file = names;

	scoped_fd packed = check.input_file = git_run(repository, pack, e);
	if (packed < 0)
		return -1;
	if (pread_all(packed, &count, sizeof(count), PACK_COUNT_OFFSET) == 0 && !count)
		return 0;
	if (!repository->quarantine)
		repository->quarantine = path_join(checkout->scratch, CHECKED);
	if (!git_try(repository, check, e))
		return -1;
	checkout->pack = fd_take(&packed);
	return 0;
}

static int list_needed(const struct checkout *checkout, const char *raw, struct err *e)
{
	struct git_call walk = GIT("rev-list", "--objects", "--missing=allow-any", "--stdin",
				   "--not", "--all");
	scoped_buffer tips = { 0 };

	checkout_list_wanted(checkout, &tips);
	walk.objects = raw;
	walk.input = &tips;
	return git_run(&checkout->repository, walk, e);
}

/* An unsound object, as fetched history may have, is of no account unless a reference needs it. */
static int check_all_or_needed(struct checkout *checkout, struct tree *scratch, struct err *e)
{
	struct git_call list = GIT("cat-file", "--batch-all-objects",
				   "--batch-check=%(objectname)");
	scoped_heap char *raw = path_join(checkout->scratch, RAW);

	list.objects = raw;

	scoped_fd all = git_run(&checkout->repository, list, e);
	if (all < 0)
		return -1;
	if (borrow_hosts_objects(scratch, RAW) < 0 || borrow_hosts_objects(scratch, CHECKED) < 0)
		return fail_errno(e, "write to %s", checkout->scratch);
	if (check_listed(checkout, all, e) == 0)
		return 0;

	scoped_fd needed = list_needed(checkout, raw, e);
	if (needed >= 0 && check_listed(checkout, needed, e) == 0)
		return 0;
	return advise(e, "in the sandbox, delete or rewrite the branch or tag that has it");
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
	if (checkout_make_scratch(checkout, e) < 0)
		return -1;

	scoped_fd dir = open(checkout->scratch, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	scoped_tree scratch = merge_tree(dir);
	if (fill(merge, &scratch, objects, e) < 0)
		return -1;
	return check_all_or_needed(checkout, &scratch, e);
}

int git_objects_import(struct checkout *checkout, struct err *e)
{
	struct git_call take = GIT("index-pack", "--stdin");
	scoped_fd pack = take.input_file = fd_take(&checkout->pack);

	free(checkout->repository.quarantine);
	checkout->repository.quarantine = NULL;
	return pack < 0 || git_try(&checkout->repository, take, e) ? 0 : -1;
}
