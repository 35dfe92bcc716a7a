/* Stores a sandbox's changes for review, finds them and any withheld files, and applies both. */
#include "sandbox/workspace/review.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/keeper/client.h"
#include "sandbox/workspace/unsaved_work.h"
#include "sandbox/workspace/withheld.h"

#define NONE_STORED "no changes of sandbox '%s' wait; fetch them with 'wick sync --review'"

static int store_archive(int dir, int archive, uint64_t number, struct err *e)
{
	const off_t size = lseek(archive, 0, SEEK_END);
	scoped_fd copy = openat(dir, RECORD_REVIEW ".part",
				O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (copy < 0 || lseek(archive, 0, SEEK_SET) < 0 ||
	    archive_copy_sparse(archive, copy, size) < 0 ||
	    write_all(copy, &number, sizeof(number)) < 0 || fsync(copy) < 0 ||
	    renameat(dir, RECORD_REVIEW ".part", dir, RECORD_REVIEW) < 0)
		return fail_errno(e, "keep the changes in the store");
	return 0;
}

static int open_archive(const struct record *record, struct err *e)
{
	const int fd = openat(record->dir, RECORD_REVIEW, O_RDONLY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return fail(e, NONE_STORED, record->id);
	return fd < 0 ? fail_errno(e, "open the changes in the store") : fd;
}

/* Only a run's changes are needed, so its memory is not saved. */
static int stop_and_keep(struct workspace *workspace, struct sandbox *sandbox, struct err *e)
{
	const struct record *record = &workspace->record;

	if (sync_guest_disk(workspace, e) < 0)
		return -1;
	unsaved_work_on_disk_synced(record);
	if (sandbox_keep(sandbox, e) < 0)
		return -1;
	record_set_flag(record, RECORD_FETCHED);
	return keeper_ask(record, KEEPER_STOP, -1, e) < 0 ? -1 : 0;
}

ssize_t workspace_fetch_for_review(struct workspace *workspace, struct sandbox *sandbox,
				   const struct sync_options *options, struct err *e)
{
	const bool is_run = workspace->use == WORKSPACE_RUN;
	const uint64_t number = store_random();
	scoped_fd archive = -1;

	workspace_attach(workspace, sandbox, options);
	if (sync_drop_review(workspace, e) < 0 ||
	    (!is_run && sync_exchange(workspace, false, e) < 0))
		return -1;

	const ssize_t count = sync_count_changes(workspace, number, &archive, e);
	if (count <= 0)
		return count;
	if (store_archive(workspace->record.dir, archive, number, e) < 0 ||
	    (is_run && stop_and_keep(workspace, sandbox, e) < 0))
		return -1;
	return count;
}

static void add_dirs(struct review *review, const char *path)
{
	scoped_heap char *dir = xstrdup(path);

	for (char *end = strchr(dir, '\0'); end && end > dir; end = strrchr(dir, '/')) {
		*end = '\0';
		index_add_path(&review->dirs, dir);
	}
}

/* A last link is not followed. Outside the workspace @top, a relative path starts from @top. */
static char *make_absolute(const char *top, const char *here, const char *given)
{
	scoped_heap char *path = path_real(given, false);

	if (!top || *given == '/' || path_is_within(path, top) || path_is_within(here, top))
		return xstrdup(path);

	scoped_heap char *within = xasprintf("%s/%s", top, given);
	return path_real(within, false);
}

static int open_workspace(struct review *review, struct sandbox *sandbox, struct err *e)
{
	if (!sandbox)
		return 0;
	review->sandbox = sandbox;
	review->workspace = workspace_reopen(sandbox, e);
	if (!review->workspace)
		return -1;
	review->has_changes = record_has_flag(&review->workspace->record, RECORD_REVIEW);
	return 0;
}

static int open_nearest_workspace(struct review *review, struct err *e)
{
	json_auto_t *all = sandbox_list(NULL, e);

	if (!all)
		return -1;
	for (size_t i = index_count(&review->dirs); i-- && !review->found;) {
		const char *dir = index_at(&review->dirs, i)->entry.path;

		if (workspace_pick_sandbox(&review->found, all, dir, true, e) < 0)
			return -1;
	}
	return open_workspace(review, review->found, e);
}

static int select_paths(struct review *review, char *const *paths, struct err *e)
{
	scoped_heap char *here = path_real(".", true);

	review->has_paths = *paths;
	for (; *paths; paths++) {
		scoped_heap char *path = make_absolute(review_dir(review), here, *paths);

		index_add_path(&review->paths, path);
		add_dirs(review, path);
	}
	if (!review->has_paths)
		add_dirs(review, review_dir(review) ?: here);
	index_sort(&review->dirs);
	index_drop_repeats(&review->dirs, ABSENT);
	if (!review->workspace && open_nearest_workspace(review, e) < 0)
		return -1;
	if (!review->has_paths)
		index_add_path(&review->paths, review_dir(review) ?: here);
	index_sort(&review->paths);
	return 0;
}

struct review *review_open(struct sandbox *sandbox, char *const *paths, struct err *e)
{
	struct review *review = xzalloc(sizeof(*review));

	if (open_workspace(review, sandbox, e) < 0 || select_paths(review, paths, e) < 0)
		review_close(&review);
	return review;
}

void review_close(struct review **handle)
{
	struct review *review = *handle;

	if (!review)
		return;
	workspace_close(&review->workspace);
	sandbox_close(&review->found);
	index_free(&review->paths);
	index_free(&review->dirs);
	free(review);
	*handle = NULL;
}

const char *review_dir(const struct review *review)
{
	return review->workspace ? review->workspace->path : NULL;
}

int review_fail_as_empty(const struct review *review, struct err *e)
{
	if (review->has_paths)
		return fail(e,
			    "nothing waits or is withheld at %s, nor is there a sandbox of that "
			    "name; see 'wick diff' and 'wick ls'",
			    index_at(&review->paths, 0)->entry.path);
	if (review->sandbox)
		return fail(e, NONE_STORED, sandbox_id(review->sandbox));
	return fail(e, "no sandbox has changes that wait for this folder; name one");
}

static int show_stored(struct workspace *workspace, preview_fn *show, void *context, struct err *e)
{
	scoped_fd archive = open_archive(&workspace->record, e);
	scoped_merge merge = workspace_merge(workspace, archive);

	merge.is_stored_archive = true;
	if (archive < 0 || workspace_load(workspace, e) < 0 || merge_open(&merge, e) < 0)
		return -1;
	return preview_merge(&merge, show, context, e) < 0 ? -1 : 0;
}

int review_show(struct review *review, preview_fn *show, void *context, struct err *e)
{
	if (review->has_changes && show_stored(review->workspace, show, context, e) < 0)
		return -1;
	for_each_item(dir, &review->dirs) {
		if (withheld_show(dir->entry.path, show, context, e) < 0)
			return -1;
	}
	return 0;
}

static int apply_stored(struct review *review, struct changes *changes, struct err *e)
{
	struct workspace *workspace = review->workspace;
	scoped_fd archive = open_archive(&workspace->record, e);
	uint64_t number;

	if (archive < 0)
		return -1;
	if (pread_all(archive, &number, sizeof(number),
		      lseek(archive, 0, SEEK_END) - (off_t)sizeof(number)) < 0)
		return fail_errno(e, "read the changes in the store");
	workspace->options.changes = changes;
	return sync_apply(workspace, archive, number, review->has_paths ? &review->paths : NULL, e);
}

static int apply_paths(struct review *review, struct changes *changes, struct err *e)
{
	if (review->has_changes && apply_stored(review, changes, e) < 0)
		return -1;
	for_each_item(dir, &review->dirs) {
		if (withheld_apply(dir->entry.path, &review->paths, changes, e) < 0)
			return -1;
	}
	/* A stored change may have been withheld first, and then applied. */
	for (size_t i = changes_count(changes); review->has_changes && i--;) {
		const struct change *change = changes_at(changes, i);

		if (change->kind == CHANGE_WITHHELD &&
		    withheld_is_named(&review->paths, review_dir(review), change->path))
			changes_remove(changes, i);
	}
	if (changes_count(changes))
		return 0;
	return fail(e,
		    "nothing waits at %s, and no sandbox has that name; what is withheld needs its "
		    "own name, as in 'wick diff --stat'",
		    index_at(&review->paths, 0)->entry.path);
}

int review_apply(struct review *review, struct changes *changes, struct err *e)
{
	if (review->has_paths)
		return apply_paths(review, changes, e);
	if (!review->has_changes)
		return review_fail_as_empty(review, e);
	if (apply_stored(review, changes, e) < 0)
		return -1;

	const struct record *record = &review->workspace->record;
	unlinkat(record->dir, RECORD_REVIEW, 0);
	unlinkat(record->dir, RECORD_UNSAVED_WORK, 0);
	fd_drop(&review->workspace->lock); /* which the check below may take again */
	if (!flag_at(record_workspace(record), "of_run", false))
		return 0;
	/* A run that has been resumed may have done more. */
	if (record_has_flag(record, RECORD_FETCHED) ||
	    workspace_check_removal(review->sandbox, e) == 0)
		return sandbox_remove(review->sandbox, e);
	(void)fail(e, "sandbox '%s' stays, since it may have newer changes", record->id);
	return 1;
}
