#include "sandbox/workspace/git/diverged.h"

#include "sandbox/workspace/git/ignore.h"
#include "sandbox/workspace/git/selection.h"

#define EXECUTABLE (S_IXUSR | S_IXGRP | S_IXOTH)

static bool is_parted_by(const struct checkout *checkout, const char *path)
{
	const struct item *item = index_find(&checkout->difference, path);

	return item && !(S_ISDIR(DIFFERENCE_OLD_MODE(item)) && S_ISDIR(DIFFERENCE_NEW_MODE(item)));
}

static void set_base(struct merge *merge, struct file *file, struct version version,
		     const struct git_object *object)
{
	if (object->type == ARCHIVE_FILE)
		blobs_add(merge->blobs, object->blob);
	file->base = version;
	file->stamp = 0;
}

/*
 * The side that moves takes the other's version, with its own edits merged in. Those are what it
 * has changed since the two last agreed on the file, or else since its commit.
 */
static void rejoin_file(struct merge *merge, struct file *file, enum rejoin how,
			const struct git_object *object)
{
	const struct version host = file_on_host(file, &merge->host);
	const struct version own = how == REJOIN_HOST_MOVES ? host : file->guest;
	struct version base = { .type = object->type,
				.mode = own.mode,
				.hash = object->type == ARCHIVE_FILE ? object->blob.hash : 0 };

	if (versions_match(own, file->base) ||
	    (how == REJOIN_NONE_MOVES && versions_match(host, file->base)))
		return;
	if (has_same_content(own, object))
		base = own;
	else if (has_same_content(host, object))
		base = host;
	set_base(merge, file, object->type == ABSENT ? NO_VERSION : base, object);
}

static bool is_apart(const struct file *file)
{
	return file->is_apart;
}

static struct version version_that_moves(struct merge *merge, const struct file *file,
					 enum rejoin how)
{
	return how == REJOIN_HOST_MOVES ? file_on_host(file, &merge->host) : file->guest;
}

static void remember_for_taking_back(struct rejoined *rejoined, struct file *file)
{
	buffer_append(&rejoined->pointers, &file, sizeof(struct file *));
	buffer_append(&rejoined->files, file, sizeof(*file));
}

/*
 * The side that moves may have put a synced edit away, as `git stash` does, while the other has
 * committed it. That must not count as an edit which reverts the commit.
 */
static int rebase_clean_files(struct merge *merge, const struct checkout *checkout, enum rejoin how,
			      const char *commit, struct rejoined *rejoined, struct err *e)
{
	scoped_selection changed = { 0 };

	for (size_t i = 0; i < index_count(&checkout->difference); i++) {
		struct file *file = baseline_find(merge->baseline,
						  index_at(&checkout->difference, i)->entry.path);

		if (file && !file->is_apart && !file->has_conflict &&
		    !versions_match(version_that_moves(merge, file, how), file->base))
			selection_add(&changed, file);
	}
	if (read_selected(merge, checkout, commit, &changed, e) < 0)
		return -1;
	for (size_t i = 0; i < selected_count(&changed); i++) {
		struct file *file = selected(&changed, i);
		const struct version own = version_that_moves(merge, file, how);

		if (has_same_content(own, &changed.objects[i]) &&
		    !has_same_content(file->base, &changed.objects[i])) {
			remember_for_taking_back(rejoined, file);
			set_base(merge, file, own, &changed.objects[i]);
		}
	}
	return 0;
}

int apart_rejoin(struct merge *merge, struct checkout *checkout, enum rejoin how,
		 struct rejoined *rejoined, struct err *e)
{
	const char *older = refs_head(how == REJOIN_HOST_MOVES ? &checkout->host :
								 &checkout->guest);
	scoped_selection all = { 0 }, leaving = { 0 };

	if (how != REJOIN_NONE_MOVES &&
	    rebase_clean_files(merge, checkout, how, older, rejoined, e) < 0)
		return -1;
	select_files(merge, checkout, is_apart, &all);
	for (size_t i = 0; i < selected_count(&all); i++) {
		if (how != REJOIN_NONE_MOVES || !is_parted_by(checkout, selected(&all, i)->path))
			selection_add(&leaving, selected(&all, i));
	}
	if (read_selected(merge, checkout, older, &leaving, e) < 0)
		return -1;
	for (size_t i = 0; i < selected_count(&leaving); i++) {
		struct file *file = selected(&leaving, i);

		remember_for_taking_back(rejoined, file);
		file->is_apart = false;
		rejoin_file(merge, file, how, &leaving.objects[i]);
		checkout->is_uncommitted_stale = true;
	}
	return 0;
}

void apart_take_back_rejoin(const struct rejoined *rejoined)
{
	for (size_t i = 0; i < rejoined->files.len / sizeof(struct file); i++)
		*((struct file **)rejoined->pointers.bytes)[i] =
			((struct file *)rejoined->files.bytes)[i];
}

void rejoined_free(struct rejoined *rejoined)
{
	buffer_free(&rejoined->pointers);
	buffer_free(&rejoined->files);
}

/* A path that only the host's commit has must be remembered too, or it would be sent. */
static void part_files(struct merge *merge, struct checkout *checkout)
{
	for (size_t i = 0; i < index_count(&checkout->difference); i++) {
		const char *path = index_at(&checkout->difference, i)->entry.path;

		if (!is_parted_by(checkout, path) || git_dir_end(path))
			continue;

		struct file *file = baseline_get(merge->baseline, path);
		if (!file->is_apart)
			file->is_newly_apart = checkout->is_uncommitted_stale = true;
		file->is_apart = true;
	}
	baseline_sort(merge->baseline);
}

static bool may_be_restored(const struct file *file)
{
	return file->is_apart && file->is_written;
}

static struct version committed_version(mode_t git_mode, struct version now,
					const struct git_object *object)
{
	const mode_t mode = now.type == ARCHIVE_FILE ? now.mode : 0644;

	if (S_ISDIR(git_mode))
		return now.type == ARCHIVE_DIR ?
			       now :
			       (struct version){ .type = ARCHIVE_DIR, .mode = 0755 };
	if (!git_mode)
		return NO_VERSION;
	return (struct version){ .type = S_ISLNK(git_mode) ? ARCHIVE_SYMLINK : ARCHIVE_FILE,
				 .mode = (git_mode ^ mode) & S_IXUSR ?
						 (mode & ~EXECUTABLE) |
							 (git_mode & EXECUTABLE & mode >> 2) :
						 mode,
				 .hash = object->blob.hash };
}

/* By staging a file, the user has made it their own. */
static int find_staged(const struct checkout *checkout, struct buffer *hashes, struct err *e)
{
	const char *head = git_tree_or_empty(refs_head(&checkout->host),
					     refs_head(&checkout->guest));

	return git_hash_paths(&checkout->repository,
			      GIT("diff-index", "--cached", "--name-only", "-z", "--no-renames",
				  head, "--"),
			      hashes, e);
}

/* The host's commit becomes the base of what only write-backs have changed, so that is restored. */
static int plan_restoring(struct merge *merge, struct checkout *checkout, struct err *e)
{
	scoped_selection written = { 0 };
	scoped_buffer staged = { 0 };

	select_files(merge, checkout, may_be_restored, &written);
	if (!selected_count(&written))
		return 0;
	if (read_selected(merge, checkout, refs_head(&checkout->host), &written, e) < 0 ||
	    find_staged(checkout, &staged, e) < 0)
		return -1;
	for (size_t i = 0; i < selected_count(&written); i++) {
		struct file *file = selected(&written, i);
		const struct git_object *object = &written.objects[i];
		const mode_t mode =
			DIFFERENCE_OLD_MODE(index_find(&checkout->difference, file->path));
		const struct version now = file_on_host(file, &merge->host);
		const struct version committed = committed_version(mode, now, object);

		file->is_written =
			versions_match(now, file->written) && !versions_match(now, committed) &&
			(!mode || object->type != ABSENT) &&
			!hashes_include(&staged,
					archive_hash(checkout_git_path(checkout, file->path)));
		if (file->is_written)
			set_base(merge, file, committed, object);
	}
	return 0;
}

static bool is_coming(const struct file *file)
{
	return !file->is_apart && !file->is_put_off && !file->hold &&
	       !versions_match(file->guest, file->base);
}

/* A merge that has stopped halfway leaves marks in the files, and the half that has gone well. */
static void put_off_files(struct merge *merge, const struct checkout *checkout)
{
	scoped_buffer paths = { 0 }, ignored = { 0 };
	scoped_selection changed = { 0 };

	select_files(merge, checkout, is_coming, &changed);
	for (size_t i = 0; i < selected_count(&changed); i++) {
		const char *path = checkout_git_path(checkout, selected(&changed, i)->path);

		buffer_append(&paths, path, strlen(path) + 1);
	}
	ignored_find(&checkout->repository, &paths, &ignored);
	for (size_t i = 0; i < selected_count(&changed); i++) {
		struct file *file = selected(&changed, i);

		file->is_put_off = !hashes_include(
			&ignored, archive_hash(checkout_git_path(checkout, file->path)));
	}
}

static bool stays_behind(const struct file *file)
{
	return (file->is_apart || file->is_put_off) && !file->hold &&
	       !versions_match(file->guest, file->base);
}

static bool is_new(const struct file *file)
{
	return file->is_newly_apart || !versions_match(file->guest, file->seen);
}

static bool is_committed(const struct checkout *checkout, const struct file *file,
			 const struct git_object *object)
{
	const struct item *item = index_find(&checkout->difference, file->path);

	if (file->guest.type == ARCHIVE_DIR || file->guest.type == ABSENT)
		return object->type != ARCHIVE_FILE;
	return has_same_content(file->guest, object) &&
	       (!item || file->guest.type != ARCHIVE_FILE ||
		!((DIFFERENCE_NEW_MODE(item) ^ file->guest.mode) & S_IXUSR));
}

static int list_uncommitted(struct merge *merge, struct checkout *checkout, struct err *e)
{
	const bool has_moved = !objects_match(refs_head(&checkout->guest),
					      refs_head(&checkout->guest_before));
	scoped_selection changed = { 0 }, behind = { 0 };

	select_files(merge, checkout, is_new, &changed);
	checkout->is_uncommitted_stale |= has_moved || changed.files.len || checkout->is_guest_busy;
	if (!checkout->is_uncommitted_stale)
		return 0;
	select_files(merge, checkout, stays_behind, &behind);
	if (read_selected(merge, checkout, refs_head(&checkout->guest), &behind, e) < 0)
		return -1;
	for (size_t i = 0; i < selected_count(&behind); i++) {
		const struct file *file = selected(&behind, i);

		if (is_committed(checkout, file, &behind.objects[i]) ||
		    (!file->is_written &&
		     versions_match(file->guest, file_on_host(file, &merge->host))))
			continue;
		index_add_path(&checkout->uncommitted, file->path);
		checkout->has_new_uncommitted |= has_moved || is_new(file);
	}
	return 0;
}

/* Notes where the user has no uncommitted edit, so that what is written there may be restored. */
static int find_committed(struct merge *merge, const struct checkout *checkout, struct err *e)
{
	scoped_selection coming = { 0 }, unknown = { 0 };

	select_files(merge, checkout, is_coming, &coming);
	for (size_t i = 0; i < selected_count(&coming); i++) {
		struct file *file = selected(&coming, i);

		file->is_committed = !tree_has(&merge->host, file->path) ||
				     file->base.type == ARCHIVE_DIR;
		if (!file->is_committed)
			selection_add(&unknown, file);
	}
	if (read_selected(merge, checkout, refs_head(&checkout->host), &unknown, e) < 0)
		return -1;
	for (size_t i = 0; i < selected_count(&unknown); i++) {
		struct file *file = selected(&unknown, i);

		file->is_committed = unknown.objects[i].type != ABSENT &&
				     has_same_content(file_on_host(file, &merge->host),
						      &unknown.objects[i]);
	}
	return 0;
}

int apart_plan(struct merge *merge, struct checkout *checkout, struct err *e)
{
	scoped_rejoined rejoined = { 0 };

	if (!checkout->host_advances &&
	    apart_rejoin(merge, checkout,
			 checkout->guest_follows ? REJOIN_GUEST_MOVES : REJOIN_NONE_MOVES,
			 &rejoined, e) < 0)
		return -1;
	if (!checkout->host_advances && !checkout->guest_follows) {
		part_files(merge, checkout);
		if (plan_restoring(merge, checkout, e) < 0)
			return -1;
	}
	if (checkout->is_guest_busy)
		put_off_files(merge, checkout);
	if (list_uncommitted(merge, checkout, e) < 0)
		return -1;
	return merge->is_last && !checkout->host_advances ? 0 : find_committed(merge, checkout, e);
}

void apart_forget_outside_checkouts(struct merge *merge)
{
	const struct baseline *baseline = merge->baseline;

	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		if (file->is_apart && !checkout_of(merge, file->path))
			file->is_apart = false;
	}
}
