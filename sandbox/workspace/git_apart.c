#include "sandbox/workspace/git_apart.h"

#include "sandbox/workspace/ignored.h"

#define EXECUTABLE (S_IXUSR | S_IXGRP | S_IXOTH)

/* Some files of a checkout, and what one commit has of each. */
struct selection {
	struct buffer files;
	struct git_object *objects;
};

static void selection_free(struct selection *selection)
{
	buffer_free(&selection->files);
	free(selection->objects);
}
#define scoped_selection scoped(selection_free) struct selection

static size_t selected_count(const struct selection *selection)
{
	return selection->files.len / sizeof(struct file *);
}

static struct file *selected(const struct selection *selection, size_t at)
{
	return ((struct file **)selection->files.bytes)[at];
}

static void select_files(struct merge *merge, const struct checkout *checkout,
			 bool (*is_wanted)(const struct file *file), struct selection *selection)
{
	struct file *top = baseline_find(merge->baseline, checkout->path);
	const struct file *end = top ? baseline_past(merge->baseline, top) : NULL;

	for (struct file *file = top; file && file < end; file++) {
		if (is_wanted(file) && !git_folder_end(file->path) &&
		    checkout_of(merge, file->path) == checkout)
			buffer_append(&selection->files, &file, sizeof(struct file *));
	}
}

/* @commit may be NULL. */
static int read_selected(struct merge *merge, const struct checkout *checkout, const char *commit,
			 struct selection *selection, struct err *e)
{
	scoped_buffer names = { 0 };

	for (size_t i = 0; i < selected_count(selection); i++)
		git_name_path(&names, commit ?: "",
			      checkout_git_path(checkout, selected(selection, i)->path));
	selection->objects = git_read_objects(&checkout->repository, &names, merge->blobs, e);
	return selection->objects ? 0 : -1;
}

static bool has_same_content(struct version version, const struct git_object *object)
{
	if (version.type == PARCEL_FILE || version.type == PARCEL_SYMLINK)
		return object->type == PARCEL_FILE && object->blob.hash == version.hash;
	return object->type == version.type;
}

static bool is_parted_by(const struct checkout *checkout, const char *path)
{
	const struct item *item = index_find(&checkout->difference, path);

	return item && !(S_ISDIR(DIFFERENCE_OLD_MODE(item)) && S_ISDIR(DIFFERENCE_NEW_MODE(item)));
}

static void set_base(struct merge *merge, struct file *file, struct version version,
		     const struct git_object *object)
{
	if (object->type == PARCEL_FILE)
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
	struct version base = { object->type, own.mode,
				object->type == PARCEL_FILE ? object->blob.hash : 0 };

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

int apart_rejoin(struct merge *merge, struct checkout *checkout, enum rejoin how,
		 struct rejoined *rejoined, struct err *e)
{
	const struct refs *older = how == REJOIN_HOST_MOVES ? &checkout->host : &checkout->guest;
	scoped_selection all = { 0 }, leaving = { 0 };

	select_files(merge, checkout, is_apart, &all);
	for (size_t i = 0; i < selected_count(&all); i++) {
		struct file *file = selected(&all, i);

		if (how != REJOIN_NONE_MOVES || !is_parted_by(checkout, file->path))
			buffer_append(&leaving.files, &file, sizeof(struct file *));
	}
	if (read_selected(merge, checkout, refs_head(older), &leaving, e) < 0)
		return -1;
	for (size_t i = 0; i < selected_count(&leaving); i++) {
		struct file *file = selected(&leaving, i);

		buffer_append(&rejoined->pointers, &file, sizeof(struct file *));
		buffer_append(&rejoined->files, file, sizeof(*file));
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

		if (!is_parted_by(checkout, path) || git_folder_end(path))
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
	const mode_t mode = now.type == PARCEL_FILE ? now.mode : 0644;

	if (S_ISDIR(git_mode))
		return now.type == PARCEL_FOLDER ? now : (struct version){ PARCEL_FOLDER, 0755 };
	if (!git_mode)
		return NO_VERSION;
	return (struct version){ S_ISLNK(git_mode) ? PARCEL_SYMLINK : PARCEL_FILE,
				 (git_mode ^ mode) & S_IXUSR ?
					 (mode & ~EXECUTABLE) |
						 (git_mode & EXECUTABLE & mode >> 2) :
					 mode,
				 object->blob.hash };
}

/* The host's commit becomes the base of what only write-backs have changed, so that is restored. */
static int plan_restoring(struct merge *merge, struct checkout *checkout, struct err *e)
{
	scoped_selection written = { 0 };

	select_files(merge, checkout, may_be_restored, &written);
	if (read_selected(merge, checkout, refs_head(&checkout->host), &written, e) < 0)
		return -1;
	for (size_t i = 0; i < selected_count(&written); i++) {
		struct file *file = selected(&written, i);
		const struct git_object *object = &written.objects[i];
		const mode_t mode =
			DIFFERENCE_OLD_MODE(index_find(&checkout->difference, file->path));
		const struct version now = file_on_host(file, &merge->host);
		const struct version committed = committed_version(mode, now, object);
		const bool changes_kind = now.type != ABSENT && committed.type != ABSENT &&
					  (now.type == PARCEL_FOLDER) !=
						  (committed.type == PARCEL_FOLDER);

		file->is_written = versions_match(now, file->written) &&
				   !versions_match(now, committed) && !changes_kind &&
				   (!mode || object->type != ABSENT);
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
			&ignored, parcel_hash(checkout_git_path(checkout, file->path)));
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

	if (file->guest.type == PARCEL_FOLDER || file->guest.type == ABSENT)
		return object->type != PARCEL_FILE;
	return has_same_content(file->guest, object) &&
	       (!item || file->guest.type != PARCEL_FILE ||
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
		index_add(&checkout->uncommitted, &(struct parcel_entry){ .path = file->path, "" });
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
				     file->base.type == PARCEL_FOLDER;
		if (!file->is_committed)
			buffer_append(&unknown.files, &file, sizeof(struct file *));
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
