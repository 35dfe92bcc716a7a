#include "sandbox/workspace/git/send_commits.h"

#include <fcntl.h>

#include "base/dir.h"
#include "base/fd.h"
#include "sandbox/workspace/git/upload.h"

#define HOST_BRANCHES REFS_REMOTES "/host"

struct updater {
	struct checkout *checkout;
	struct git_update *update;
	struct buffer wanted; /* objects, each on a line */
	struct refs agreed;   /* once the guest has all this */
};

static void updater_free(struct updater *updater)
{
	buffer_free(&updater->wanted);
	refs_free(&updater->agreed);
}

static int add_git_file(struct updater *updater, const char *name, const void *bytes, size_t len,
			struct err *e)
{
	scoped_heap char *path = path_join(updater->checkout->guest_dir, name);
	scoped_heap char *lock = xasprintf("%s.lock", path);
	struct item *item = scan_add_generated(&updater->update->files, path, bytes, len, e);

	if (!item)
		return -1;
	item->flags = SCAN_GENERATED | SCAN_REQUIRED;
	index_add_path(&updater->update->locks, lock);
	return 0;
}

static bool guest_has(const struct checkout *checkout, const char *name)
{
	const struct file *file = checkout_find(checkout, name);

	return file && file->guest.type != ABSENT;
}

/* A reference cannot also be a folder of other references. */
static bool can_set(const struct checkout *checkout, const char *name)
{
	const struct file *loose = checkout_find(checkout, name);
	scoped_heap char *dir = xstrdup(name), *lock = xasprintf("%s.lock", name);

	for (char *slash; (slash = strrchr(dir, '/'));) {
		*slash = '\0';
		if (refs_get(&checkout->guest, dir))
			return false;
	}
	return !guest_has(checkout, lock) && (!loose || loose->guest.type != ARCHIVE_DIR);
}

static int set_ref(struct updater *updater, const char *name, const char *object, const char *note,
		   struct err *e)
{
	scoped_heap char *line = xasprintf("%s\n", object);
	scoped_heap char *title = xasprintf("%s %s", change_name(tip_kind(name)),
					    tip_display_name(name));

	buffer_printf(&updater->wanted, "%s", line);
	if (note || !path_is_beneath(name, REFS_REMOTES))
		changes_add(updater->update->changes, CHANGE_SENT, title, false, note);
	return add_git_file(updater, name, line, strlen(line), e);
}

static int offer_branch(struct updater *updater, const char *name, const char *object,
			struct err *e)
{
	scoped_heap char *offered = path_join(HOST_BRANCHES, tip_display_name(name));

	if (objects_match(refs_get(&updater->checkout->guest, offered), object) ||
	    refs_get(&updater->checkout->host, offered) || !can_set(updater->checkout, offered))
		return 0;
	return set_ref(updater, offered, object, "the sandbox can merge it, or rebase on it", e);
}

static bool may_replace(const struct checkout *checkout, const char *name, const char *object)
{
	const struct item *in_guest = index_find(&checkout->guest.all, name);

	if (refs_is_current(&checkout->guest, name))
		return checkout->guest_follows;
	if (!path_is_beneath(name, REFS_HEADS) && !path_is_beneath(name, REFS_TAGS) &&
	    !path_is_beneath(name, REFS_REMOTES))
		return false;
	if (!can_set(checkout, name))
		return false;
	if (!in_guest || path_is_beneath(name, REFS_REMOTES))
		return true;
	if ((in_guest->flags & REF_IS_CHECKED_OUT) || checkout->is_guest_busy)
		return false;
	return objects_match(in_guest->entry.target, refs_get(&checkout->agreed, name)) ||
	       (path_is_beneath(name, REFS_HEADS) &&
		git_is_ancestor(&checkout->repository, in_guest->entry.target, object));
}

/* Returns whether the guest will have the host's value, or -1. */
static int update_ref(struct updater *updater, const char *name, const char *object, struct err *e)
{
	const struct checkout *checkout = updater->checkout;

	if (ref_is_renamed(checkout->merge, name))
		return false;
	if (objects_match(object, refs_get(&checkout->guest, name)) ||
	    objects_match(object, refs_get(&checkout->agreed, name)))
		return true;
	if (may_replace(checkout, name, object))
		return set_ref(updater, name, object, NULL, e) < 0 ? -1 : true;
	return path_is_beneath(name, REFS_HEADS) ? offer_branch(updater, name, object, e) : false;
}

static int update_refs(struct updater *updater, struct err *e)
{
	const struct checkout *checkout = updater->checkout;

	for_each_item(ref, &checkout->host.all) {
		const int has_it = update_ref(updater, ref->entry.path, ref->entry.target, e);
		const char *agreed = has_it > 0 ? ref->entry.target :
						  refs_get(&checkout->agreed, ref->entry.path);

		if (has_it < 0)
			return -1;
		if (agreed)
			refs_add(&updater->agreed, ref->entry.path, agreed);
	}
	return 0;
}

static int copy_guest_index(const struct checkout *checkout, const char *path)
{
	const struct file *index = checkout_find(checkout, "index");
	struct blob blob;

	if (!index || index->guest.type == ABSENT)
		return 0;
	if (!merge_find_blob(checkout->merge, index, &blob))
		return -1;

	scoped_heap char *bytes = blob_read(blob, INDEX_MAX);
	if (!bytes || file_replace(AT_FDCWD, path, bytes, blob.size, IN_CACHE) < 0)
		return -1;
	return chmod(path, 0644);
}

/* Returns whether the guest's index can move with its branch, or -1. What is staged stays so. */
static int move_index(struct updater *updater, struct err *e)
{
	struct checkout *checkout = updater->checkout;
	const char *new = refs_head(&checkout->host);
	struct git_call move = GIT("read-tree", "-m", "-i",
				   git_tree_or_empty(refs_head(&checkout->guest), new), new);
	scoped_buffer bytes = { 0 };

	if (checkout_make_scratch(checkout, e) < 0)
		return -1;

	scoped_heap char *path = path_join(checkout->scratch, "index");
	move.index = path;
	if (copy_guest_index(checkout, path) < 0 || git_do(&checkout->repository, move, e) < 0)
		return false;
	if (git_hide_left_out(updater->update->scan, &checkout->repository, checkout->path, path,
			      &bytes, e) < 0)
		return -1;
	return add_git_file(updater, "index", bytes.bytes, bytes.len, e) < 0 ? -1 : true;
}

static bool can_take_files(const struct checkout *checkout)
{
	for_each_item(item, &checkout->difference) {
		const struct file *file = baseline_find(checkout->merge->baseline,
							item->entry.path);

		if (file && !versions_match(file->guest, file->base))
			return false;
	}
	for (const char *const *marker = repository_busy_files; *marker; marker++) {
		if (guest_has(checkout, *marker))
			return false;
	}
	return !guest_has(checkout, "index.lock") && can_set(checkout, checkout->guest.current);
}

static void mark_difference(struct merge *merge, const struct checkout *checkout)
{
	for_each_item(item, &checkout->difference) {
		struct file *file = baseline_get(merge->baseline, item->entry.path);

		file->moves_with_branch = checkout->guest_follows;
		file->is_deferred |= !checkout->guest_follows;
	}
	baseline_sort(merge->baseline);
}

/* New commits of a shallow repository may end where the guest's history does not. */
static int add_shallow(struct updater *updater, struct err *e)
{
	const struct checkout *checkout = updater->checkout;
	const struct file *file = checkout_find(checkout, "shallow");
	scoped_heap char *path = path_join(checkout->repository.common, "shallow");
	scoped_heap char *known =
		file ? merge_read_text(checkout->merge, file, file->guest, INDEX_MAX) : NULL;
	scoped_buffer on_host = { 0 }, both = { 0 };

	if (file_read_at(AT_FDCWD, path, INDEX_MAX, &on_host) < 0 ||
	    strstr(known ?: "", (char *)on_host.bytes))
		return 0;
	buffer_printf(&both, "%s%s", known ?: "", on_host.bytes);
	return add_git_file(updater, "shallow", both.bytes, both.len, e);
}

static int add_objects(struct updater *updater, struct err *e)
{
	struct checkout *checkout = updater->checkout;
	struct git_call list = GIT("rev-list", "--objects", "--ignore-missing",
				   "--missing=allow-any", "--stdin");

	if (!updater->wanted.len)
		return 0;
	for_each_item(item, &checkout->guest.all)
		buffer_printf(&updater->wanted, "^%s\n", item->entry.target);
	list.input = &updater->wanted;

	scoped_fd objects = git_run(&checkout->repository, list, e);
	if (objects < 0 || checkout_make_scratch(checkout, e) < 0)
		return -1;
	if (lseek(objects, 0, SEEK_END) == 0)
		return 0;

	scoped_heap char *base = path_join(checkout->scratch, "pack");
	struct git_call pack = GIT("pack-objects", "--quiet", base);
	pack.input_file = objects;
	if (git_do(&checkout->repository, pack, e) < 0 || add_shallow(updater, e) < 0)
		return -1;

	scoped_listing *listing = listing_open(AT_FDCWD, checkout->scratch);
	for (const char *name; (name = listing_next(listing));) {
		scoped_heap char *source = path_join(checkout->scratch, name);
		scoped_heap char *path = xasprintf("%s/objects/pack/%s", checkout->guest_dir, name);

		if (strncmp(name, "pack-", strlen("pack-")) == 0 &&
		    scan_add_tree(&updater->update->files, source, path, e) < 0)
			return -1;
	}
	return 0;
}

/* The host's unfinished merge leaves conflict markers, and a guest's needs its files unchanged. */
static void defer_all(struct merge *merge, const struct checkout *checkout, const struct scan *scan)
{
	for_each_item(item, &scan->found) {
		if (checkout_of(merge, item->entry.path) == checkout)
			baseline_get(merge->baseline, item->entry.path);
	}
	baseline_sort(merge->baseline);
	for_each_file(file, merge->baseline)
		file->is_deferred |= checkout_of(merge, file->path) == checkout;
}

/* Returns whether the host's HEAD is where the merge has left it, or -1. */
static int read_host_again(const struct merge *merge, struct checkout *checkout, struct err *e)
{
	const bool has_advanced = checkout->host_advances && merge->is_written_back;
	scoped_heap char *head =
		xstrdup(refs_head(has_advanced ? &checkout->guest : &checkout->host) ?: "");

	if (refs_read_host(&checkout->host, &checkout->repository, e) < 0)
		return -1;
	return objects_match(head, refs_head(&checkout->host)) &&
	       !repository_is_busy(&checkout->repository);
}

int checkout_prepare_update(struct checkout *checkout, struct git_update *update, struct err *e)
{
	scoped(updater_free) struct updater updater = { .checkout = checkout, .update = update };
	scoped_heap char *dot_git = path_join(checkout->path, GIT_DIR);
	const bool may_send = !scan_is_left_out(update->scan, dot_git);
	/* This comes after the scan, so that the files are known to be of this commit. */
	const int is_steady = read_host_again(checkout->merge, checkout, e);

	if (is_steady < 0)
		return -1;
	if (!is_steady || checkout->is_guest_busy)
		defer_all(checkout->merge, checkout, update->scan);
	if (checkout->guest_follows) {
		const bool may_follow = is_steady && may_send && can_take_files(checkout);
		const int follows = may_follow ? move_index(&updater, e) : false;

		if (follows < 0)
			return -1;
		checkout->guest_follows = follows;
		mark_difference(checkout->merge, checkout);
	}
	if (!may_send)
		return 0;
	if (update_refs(&updater, e) < 0 || add_objects(&updater, e) < 0)
		return -1;
	refs_free(&checkout->agreed);
	checkout->agreed = updater.agreed;
	updater.agreed = (struct refs){ 0 };
	return 0;
}

int checkout_finish_update(const struct checkout *checkout, struct err *e)
{
	struct merge *merge = checkout->merge;
	scoped_heap char *path = path_join(checkout->guest_dir, PACKED_REFS);
	scoped_buffer text = { 0 };

	refs_print_packed(&checkout->agreed, true, &text);

	struct blob blob = { .size = text.len,
			     .fd = blobs_own(merge->blobs, file_in_memory(text.bytes, text.len)) };
	if (blob.fd < 0 || archive_copy(blob.fd, -1, blob.size, &blob.hash) < 0)
		return fail_errno(e, "list the host's references");
	blobs_add(merge->blobs, blob);

	struct file *file = baseline_get(merge->baseline, path);
	file->base = (struct version){ .type = ARCHIVE_FILE, .mode = 0644, .hash = blob.hash };
	file->stamp = 0;
	baseline_sort(merge->baseline);
	return 0;
}
