/* Checks a guest's Git objects in a quarantine, and then adds them to the host's repository. */
#include <fcntl.h>
#include <fnmatch.h>

#include "base/fd.h"
#include "sandbox/workspace/git/checkout.h"
#include "sandbox/workspace/git/config.h"

#define OBJECT_FILES PATTERNS("[0-9a-f][0-9a-f]/[0-9a-f]*", "pack/pack-*.pack", "pack/pack-*.idx")
#define PACK_COUNT_OFFSET 8
#define RAW "raw"
#define CHECKED "checked"
#define ALTERNATE "../..\n" /* the host's objects, from either of those */

/* The file's path in the guest's folder of @objects, if this archive has brought it; or NULL. */
static const char *as_object(const struct file *file, const struct file *objects)
{
	const char *path = file->path + strlen(objects->path) + 1;

	if (file == objects || !file->item || file->guest.type != ARCHIVE_FILE)
		return NULL;
	return matches_any(path, OBJECT_FILES, FNM_PATHNAME) ? path : NULL;
}

static int put_file(struct tree *tree, const char *dir, const char *name, struct blob blob)
{
	scoped_heap char *path = path_join(dir, name);

	return blob_write(blob, (struct version){ .type = ARCHIVE_FILE, .mode = 0400 }, tree, path);
}

static int add_alternate(struct tree *scratch, const char *dir)
{
	scoped_fd line = file_in_memory(ALTERNATE, strlen(ALTERNATE));

	return put_file(scratch, dir, "info/alternates",
			(struct blob){ .size = strlen(ALTERNATE), .fd = line });
}

static int fill(struct merge *merge, struct tree *scratch, struct file *objects, struct err *e)
{
	uint64_t size = 0;

	for_each_file_within(file, merge->baseline, objects) {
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
	if (git_do(repository, check, e) < 0)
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

/* A malformed object, as fetched history may have, matters only if a reference needs it. */
static int check_all_or_needed(struct checkout *checkout, struct tree *scratch, struct err *e)
{
	struct git_call list = GIT("cat-file", "--batch-all-objects",
				   "--batch-check=%(objectname)");
	scoped_heap char *raw = path_join(checkout->scratch, RAW);

	list.objects = raw;

	scoped_fd all = git_run(&checkout->repository, list, e);
	if (all < 0)
		return -1;
	if (add_alternate(scratch, RAW) < 0 || add_alternate(scratch, CHECKED) < 0)
		return fail_errno(e, "write to %s", checkout->scratch);
	if (check_listed(checkout, all, e) == 0)
		return 0;

	scoped_fd needed = list_needed(checkout, raw, e);
	if (needed >= 0 && check_listed(checkout, needed, e) == 0)
		return 0;
	return advise(e, "in the sandbox, delete or rewrite the branch or tag that has it");
}

/* All objects are taken, since one that is only staged now may be committed by the next sync. */
int quarantine_check(struct checkout *checkout, struct err *e)
{
	struct file *objects = checkout_find(checkout, "objects");
	bool has_any = false;

	for_each_file_within(file, checkout->merge->baseline, objects)
		has_any = has_any || as_object(file, objects);
	if (!has_any)
		return 0;
	if (checkout_make_scratch(checkout, e) < 0)
		return -1;

	scoped_fd dir = open(checkout->scratch, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	scoped_tree scratch = merge_tree(dir);
	if (fill(checkout->merge, &scratch, objects, e) < 0)
		return -1;
	return check_all_or_needed(checkout, &scratch, e);
}

int quarantine_import(struct checkout *checkout, struct err *e)
{
	struct git_call take = GIT("index-pack", "--stdin");
	scoped_fd pack = take.input_file = fd_take(&checkout->pack);

	free(checkout->repository.quarantine);
	checkout->repository.quarantine = NULL;
	if (pack < 0)
		return 0;
	return git_do(&checkout->repository, take, e);
}
