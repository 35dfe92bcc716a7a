#include "sandbox/workspace/git/diverged.h"

#include "base/fd.h"
#include "sandbox/workspace/git/ignore.h"

#define EXECUTABLE (S_IXUSR | S_IXGRP | S_IXOTH)
#define FIRST_LINE_MAX (4 * KiB)

/* A selection is a buffer of these: a file of the checkout, and what one commit has at its path. */
struct selected {
	struct file *file;
	struct git_object object;
};

#define for_each_selected(each, selection) for_each_in(struct selected, each, selection)

static void select_file(struct buffer *selection, struct file *file)
{
	buffer_append(selection, &(struct selected){ .file = file }, sizeof(struct selected));
}

static bool owns(const struct checkout *checkout, const struct file *file)
{
	return !git_dir_end(file->path) && checkout_of(checkout->merge, file->path) == checkout;
}

static void select_files(const struct checkout *checkout,
			 bool (*is_wanted)(const struct file *file), struct buffer *selection)
{
	const struct baseline *baseline = checkout->merge->baseline;

	for_each_file_within(file, baseline, baseline_find(baseline, checkout->path)) {
		if (is_wanted(file) && owns(checkout, file))
			select_file(selection, file);
	}
}

static void list_git_paths(const struct checkout *checkout, const struct buffer *selection,
			   struct buffer *paths)
{
	for_each_selected(each, selection)
		strings_printf(paths, "%s", checkout_git_path(checkout, each->file->path));
}

static bool has_same_content(struct version version, const struct git_object *object)
{
	if (has_content(version))
		return object->type == ARCHIVE_FILE && object->blob.hash == version.hash;
	return object->type == version.type;
}

static bool has_crlf(struct tree *host, const char *path)
{
	scoped_fd fd = tree_open(host, path);
	char start[FIRST_LINE_MAX];
	const ssize_t len = read(fd, start, sizeof(start));

	return len > 0 && memmem(start, len, "\r\n", 2);
}

/* Git would convert line ends only together with the user's filters, which are programs. */
static void convert_to_crlf(struct merge *merge, struct blob *blob)
{
	scoped_heap char *text = blob_is_text(*blob) ? blob_read(*blob, BLOB_TEXT_MAX) : NULL;
	scoped_buffer converted = { 0 };

	if (!text || memchr(text, '\r', blob->size))
		return;
	for (size_t i = 0; i < blob->size; i++) {
		if (text[i] == '\n')
			buffer_append_u8(&converted, '\r');
		buffer_append_u8(&converted, text[i]);
	}

	scoped_fd content = file_in_memory(converted.bytes, converted.len);
	merge_keep_content(merge, content, blob);
}

/* Reads the objects from the HEAD of @side. A text gets the line ends that the host's file has. */
static int read_selected(const struct checkout *checkout, const struct refs *side,
			 struct buffer *selection, struct err *e)
{
	struct merge *merge = checkout->merge;
	scoped_buffer paths = { 0 };
	size_t count = 0;

	list_git_paths(checkout, selection, &paths);

	scoped_heap struct git_object *objects =
		git_read_paths(&checkout->repository, refs_head(side), &paths, merge->blobs, e);
	if (!objects)
		return -1;
	for_each_selected(each, selection) {
		const struct file *file = each->file;
		struct git_object *object = &each->object;

		*object = objects[count++];
		if (object->type == ARCHIVE_FILE && !has_same_content(file->base, object) &&
		    !has_same_content(file->guest, object) && has_crlf(&merge->host, file->path))
			convert_to_crlf(merge, &object->blob);
	}
	return 0;
}

static bool differs_between_heads(const struct checkout *checkout, const char *path)
{
	const struct item *item = index_find(&checkout->difference, path);

	return item && !(S_ISDIR(DIFFERENCE_OLD_MODE(item)) && S_ISDIR(DIFFERENCE_NEW_MODE(item)));
}

static void set_base(struct merge *merge, const struct selected *selected, struct version version)
{
	if (selected->object.type == ARCHIVE_FILE)
		blobs_add(merge->blobs, selected->object.blob);
	selected->file->base = version;
	selected->file->stamp = 0;
}

/*
 * The side that moves takes the other's version, with its own edits merged in. Those edits are what
 * it has changed since the two last agreed on the file, or else since its commit.
 */
static void rejoin_file(struct merge *merge, const struct selected *selected, enum rejoin how)
{
	const struct file *file = selected->file;
	const struct git_object *object = &selected->object;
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
	set_base(merge, selected, object->type == ABSENT ? NO_VERSION : base);
}

static struct version version_that_moves(struct merge *merge, const struct file *file,
					 enum rejoin how)
{
	return how == REJOIN_HOST_MOVES ? file_on_host(file, &merge->host) : file->guest;
}

struct undo_entry {
	struct file *file;
	struct file old;
};

static void log_old_state(struct buffer *undo_log, struct file *file)
{
	buffer_append(undo_log, &(struct undo_entry){ .file = file, .old = *file },
		      sizeof(struct undo_entry));
}

void diverged_cancel_rejoin(const struct buffer *undo_log)
{
	for_each_in(struct undo_entry, entry, undo_log)
		*entry->file = entry->old;
}

/*
 * The side that moves may have put a synced edit away, as `git stash` does, while the other side
 * has committed it. That must not count as an edit which reverts the commit.
 */
static int rebase_clean_files(const struct checkout *checkout, enum rejoin how,
			      const struct refs *side, struct buffer *undo_log, struct err *e)
{
	struct merge *merge = checkout->merge;
	scoped_buffer changed = { 0 };

	for_each_item(item, &checkout->difference) {
		struct file *file = baseline_find(merge->baseline, item->entry.path);

		if (file && !file->is_diverged && !file->has_conflict &&
		    !versions_match(version_that_moves(merge, file, how), file->base))
			select_file(&changed, file);
	}
	if (read_selected(checkout, side, &changed, e) < 0)
		return -1;
	for_each_selected(each, &changed) {
		const struct version own = version_that_moves(merge, each->file, how);

		if (has_same_content(own, &each->object) &&
		    !has_same_content(each->file->base, &each->object)) {
			log_old_state(undo_log, each->file);
			set_base(merge, each, own);
		}
	}
	return 0;
}

int diverged_rejoin(struct checkout *checkout, enum rejoin how, struct buffer *undo_log,
		    struct err *e)
{
	const struct refs *older = how == REJOIN_HOST_MOVES ? &checkout->host : &checkout->guest;
	const struct baseline *baseline = checkout->merge->baseline;
	scoped_buffer rejoining = { 0 };

	if (how != REJOIN_NONE_MOVES && rebase_clean_files(checkout, how, older, undo_log, e) < 0)
		return -1;
	for_each_file_within(file, baseline, baseline_find(baseline, checkout->path)) {
		if (file->is_diverged && owns(checkout, file) &&
		    (how != REJOIN_NONE_MOVES || !differs_between_heads(checkout, file->path)))
			select_file(&rejoining, file);
	}
	if (read_selected(checkout, older, &rejoining, e) < 0)
		return -1;
	for_each_selected(each, &rejoining) {
		log_old_state(undo_log, each->file);
		each->file->is_diverged = false;
		rejoin_file(checkout->merge, each, how);
		checkout->is_uncommitted_stale = true;
	}
	return 0;
}

/* A path that only the host's commit has enters the baseline too, or it would be sent. */
static void mark_diverged(struct checkout *checkout)
{
	for_each_item(item, &checkout->difference) {
		if (!differs_between_heads(checkout, item->entry.path) ||
		    git_dir_end(item->entry.path))
			continue;

		struct file *file = baseline_get(checkout->merge->baseline, item->entry.path);
		if (!file->is_diverged)
			file->is_newly_diverged = checkout->is_uncommitted_stale = true;
		file->is_diverged = true;
	}
	baseline_sort(checkout->merge->baseline);
}

static bool may_be_restored(const struct file *file)
{
	return file->is_diverged && file->is_written;
}

/* Of a mode, Git has only the executable bit, so the rest stays as it is @now. */
static struct version committed_version(mode_t git_mode, struct version now, uint64_t hash)
{
	mode_t mode = now.type == ARCHIVE_FILE ? now.mode : 0644;

	if (!git_mode)
		return NO_VERSION;
	if (S_ISDIR(git_mode))
		return now.type == ARCHIVE_DIR ?
			       now :
			       (struct version){ .type = ARCHIVE_DIR, .mode = 0755 };
	if ((git_mode ^ mode) & S_IXUSR)
		mode = (mode & ~EXECUTABLE) | (git_mode & EXECUTABLE & mode >> 2);
	return (struct version){ .type = S_ISLNK(git_mode) ? ARCHIVE_SYMLINK : ARCHIVE_FILE,
				 .mode = mode,
				 .hash = hash };
}

/*
 * A file that only write-backs have changed gets the host's commit as its base, and so is restored.
 * By staging a file, though, the user has made it their own.
 */
static int plan_restoring(struct checkout *checkout, struct err *e)
{
	const char *head = git_tree_or_empty(refs_head(&checkout->host),
					     refs_head(&checkout->guest));
	const struct git_call list = GIT("diff-index", "--cached", "--name-only", "-z",
					 "--no-renames", head, "--");
	scoped_buffer written = { 0 }, staged = { 0 };

	select_files(checkout, may_be_restored, &written);
	if (!written.len)
		return 0;
	if (read_selected(checkout, &checkout->host, &written, e) < 0 ||
	    git_hash_paths(&checkout->repository, list, &staged, e) < 0)
		return -1;
	for_each_selected(each, &written) {
		struct file *file = each->file;
		const uint64_t path_hash = archive_hash(checkout_git_path(checkout, file->path));
		const mode_t mode =
			DIFFERENCE_OLD_MODE(index_find(&checkout->difference, file->path));
		const struct version now = file_on_host(file, &checkout->merge->host);
		const struct version committed = committed_version(mode, now,
								   each->object.blob.hash);

		file->is_written = versions_match(now, file->written) &&
				   !versions_match(now, committed) &&
				   (!mode || each->object.type != ABSENT) &&
				   !hashes_include(&staged, path_hash);
		if (file->is_written)
			set_base(checkout->merge, each, committed);
	}
	return 0;
}

static bool is_incoming(const struct file *file)
{
	return !file->is_diverged && !file->is_deferred && !file->withheld &&
	       !versions_match(file->guest, file->base);
}

/* An unfinished merge leaves conflict markers in some files, and only half of its work in all. */
static void defer_files(const struct checkout *checkout)
{
	scoped_buffer incoming = { 0 }, paths = { 0 }, ignored = { 0 };

	select_files(checkout, is_incoming, &incoming);
	list_git_paths(checkout, &incoming, &paths);
	ignored_find(&checkout->repository, &paths, &ignored);
	for_each_selected(each, &incoming) {
		const char *path = checkout_git_path(checkout, each->file->path);

		each->file->is_deferred = !hashes_include(&ignored, archive_hash(path));
	}
}

static bool stays_in_guest(const struct file *file)
{
	return (file->is_diverged || file->is_deferred) && !file->withheld &&
	       !versions_match(file->guest, file->base);
}

static bool is_new(const struct file *file)
{
	return file->is_newly_diverged || !versions_match(file->guest, file->seen);
}

static bool guest_has_committed(const struct checkout *checkout, const struct selected *selected)
{
	const struct version guest = selected->file->guest;
	const struct item *item = index_find(&checkout->difference, selected->file->path);

	if (guest.type == ARCHIVE_DIR || guest.type == ABSENT)
		return selected->object.type != ARCHIVE_FILE;
	return has_same_content(guest, &selected->object) &&
	       (!item || guest.type != ARCHIVE_FILE ||
		!((DIFFERENCE_NEW_MODE(item) ^ guest.mode) & S_IXUSR));
}

static int list_uncommitted(struct checkout *checkout, struct err *e)
{
	const bool has_moved = !objects_match(refs_head(&checkout->guest),
					      refs_head(&checkout->guest_before));
	scoped_buffer changed = { 0 }, staying = { 0 };

	select_files(checkout, is_new, &changed);
	checkout->is_uncommitted_stale |= has_moved || changed.len || checkout->is_guest_busy;
	if (!checkout->is_uncommitted_stale)
		return 0;
	select_files(checkout, stays_in_guest, &staying);
	if (read_selected(checkout, &checkout->guest, &staying, e) < 0)
		return -1;
	for_each_selected(each, &staying) {
		const struct file *file = each->file;

		if (guest_has_committed(checkout, each) ||
		    (!file->is_written &&
		     versions_match(file->guest, file_on_host(file, &checkout->merge->host))))
			continue;
		index_add_path(&checkout->uncommitted, file->path);
		checkout->has_new_uncommitted |= has_moved || is_new(file);
	}
	return 0;
}

/* Marks the files without an uncommitted edit of the user's. Only those may later be restored. */
static int find_committed(const struct checkout *checkout, struct err *e)
{
	struct tree *host = &checkout->merge->host;
	scoped_buffer incoming = { 0 }, unknown = { 0 };

	select_files(checkout, is_incoming, &incoming);
	for_each_selected(each, &incoming) {
		struct file *file = each->file;

		file->is_committed = !tree_has(host, file->path) || file->base.type == ARCHIVE_DIR;
		if (!file->is_committed)
			select_file(&unknown, file);
	}
	if (read_selected(checkout, &checkout->host, &unknown, e) < 0)
		return -1;
	for_each_selected(each, &unknown)
		each->file->is_committed = each->object.type != ABSENT &&
					   has_same_content(file_on_host(each->file, host),
							    &each->object);
	return 0;
}

int diverged_plan(struct checkout *checkout, struct err *e)
{
	const enum rejoin how = checkout->guest_follows ? REJOIN_GUEST_MOVES : REJOIN_NONE_MOVES;
	scoped_buffer undo_log = { 0 };

	if (!checkout->host_advances && diverged_rejoin(checkout, how, &undo_log, e) < 0)
		return -1;
	if (!checkout->host_advances && !checkout->guest_follows) {
		mark_diverged(checkout);
		if (plan_restoring(checkout, e) < 0)
			return -1;
	}
	if (checkout->is_guest_busy)
		defer_files(checkout);
	if (list_uncommitted(checkout, e) < 0)
		return -1;
	if (checkout->merge->is_last && !checkout->host_advances)
		return 0;
	return find_committed(checkout, e);
}
