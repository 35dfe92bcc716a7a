#include "sandbox/workspace/git/send_commits.h"

#include <fcntl.h>

#include "base/dir.h"
#include "base/fd.h"
#include "sandbox/workspace/git/import_commits.h"
#include "sandbox/workspace/git/upload.h"

#define HOSTS_BRANCHES REFS_REMOTES "/host"

struct updater {
	struct merge *merge;
	struct checkout *checkout;
	const struct scan *scan;
	struct scan *gits;
	struct index *locks;
	struct changes *changes;
	struct buffer wanted; /* objects, each on a line */
	struct refs agreed;   /* once the guest has all this */
};

static void updater_free(struct updater *updater)
{
	buffer_free(&updater->wanted);
	refs_free(&updater->agreed);
}

static void expect_no_lock(struct updater *updater, const char *name)
{
	scoped_heap char *path = xasprintf("%s/%s.lock", updater->checkout->guest_dir, name);

	index_add_path(updater->locks, path);
}

static int add_state(struct updater *updater, const char *name, const void *bytes, size_t len,
		     struct err *e)
{
	scoped_heap char *path = path_join(updater->checkout->guest_dir, name);
	struct item *item = scan_add_generated(updater->gits, path, bytes, len, e);

	if (!item)
		return -1;
	item->flags = SCAN_GENERATED | SCAN_VITAL;
	expect_no_lock(updater, name);
	return 0;
}

static bool is_locked(const struct updater *updater, const char *name)
{
	scoped_heap char *lock = xasprintf("%s.lock", name);

	return checkout_guest_has(updater->merge, updater->checkout, lock);
}

/* A reference cannot be a folder of others too. */
static bool can_set(const struct updater *updater, const char *name)
{
	const struct refs *guest = &updater->checkout->guest;
	const struct file *loose = checkout_find(updater->merge, updater->checkout, name);
	scoped_heap char *dir = xstrdup(name);

	for (char *slash; (slash = strrchr(dir, '/'));) {
		*slash = '\0';
		if (refs_get(guest, dir))
			return false;
	}
	return !is_locked(updater, name) && (!loose || loose->guest.type != ARCHIVE_DIR);
}

static int set_ref(struct updater *updater, const char *name, const char *object, const char *note,
		   struct err *e)
{
	scoped_heap char *line = xasprintf("%s\n", object);
	scoped_heap char *title = xasprintf("%s %s", change_name(tip_kind(name)), tip_title(name));

	buffer_printf(&updater->wanted, "%s", line);
	if (note || !path_is_beneath(name, REFS_REMOTES))
		changes_add(updater->changes, CHANGE_SENT, title, false, NULL)->note = note;
	return add_state(updater, name, line, strlen(line), e);
}

static int offer_branch(struct updater *updater, const char *name, const char *object,
			struct err *e)
{
	scoped_heap char *offered = path_join(HOSTS_BRANCHES, tip_title(name));

	if (objects_match(refs_get(&updater->checkout->guest, offered), object) ||
	    refs_get(&updater->checkout->host, offered) || !can_set(updater, offered))
		return 0;
	return set_ref(updater, offered, object, "the sandbox can merge it, or rebase on it", e);
}

static bool may_replace(const struct checkout *checkout, const char *name, const char *object)
{
	const struct item *guests = index_find(&checkout->guest.all, name);

	if (!guests || path_is_beneath(name, REFS_REMOTES))
		return true;
	if ((guests->flags & REF_IS_CHECKED_OUT) || checkout->is_guest_busy)
		return false;
	return objects_match(guests->entry.target, refs_get(&checkout->agreed, name)) ||
	       (path_is_beneath(name, REFS_HEADS) &&
		git_is_ancestor(&checkout->repository, guests->entry.target, object));
}

/* Returns whether the guest will have the host's value, or -1. */
static int update_ref(struct updater *updater, const char *name, const char *object, struct err *e)
{
	const struct checkout *checkout = updater->checkout;
	const bool is_branch = path_is_beneath(name, REFS_HEADS);

	if (objects_match(object, refs_get(&checkout->guest, name)) ||
	    objects_match(object, refs_get(&checkout->agreed, name)))
		return true;
	if (refs_is_current(&checkout->guest, name) ?
		    checkout->guest_follows :
		    (is_branch || path_is_beneath(name, REFS_TAGS) ||
		     path_is_beneath(name, REFS_REMOTES)) &&
			    can_set(updater, name) && may_replace(checkout, name, object))
		return set_ref(updater, name, object, NULL, e) < 0 ? -1 : true;
	return is_branch && offer_branch(updater, name, object, e) < 0 ? -1 : false;
}

static int update_refs(struct updater *updater, struct err *e)
{
	const struct checkout *checkout = updater->checkout;

	for (size_t i = 0; i < index_count(&checkout->host.all); i++) {
		const struct archive_entry *ref = &index_at(&checkout->host.all, i)->entry;
		const int has_it = ref_is_set_aside(updater->merge, ref->path) ?
					   false :
					   update_ref(updater, ref->path, ref->target, e);
		const char *agreed = has_it > 0 ? ref->target :
						  refs_get(&checkout->agreed, ref->path);

		if (has_it < 0)
			return -1;
		if (agreed)
			refs_add(&updater->agreed, ref->path, agreed);
	}
	return 0;
}

static int copy_guests_index(struct updater *updater, const char *path)
{
	const struct file *index = checkout_find(updater->merge, updater->checkout, "index");
	struct blob blob;

	if (!index || index->guest.type == ABSENT)
		return 0;
	if (!merge_find_blob(updater->merge, index, &blob))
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
	if (copy_guests_index(updater, path) < 0 || !git_try(&checkout->repository, move, e))
		return false;
	if (git_send_hide_left_out(updater->scan, &checkout->repository, checkout->path, path, e) <
	    0)
		return -1;
	if (file_read_at(AT_FDCWD, path, INDEX_MAX, &bytes) < 0)
		return fail_errno(e, "read %s", path);
	return add_state(updater, "index", bytes.bytes, bytes.len, e) < 0 ? -1 : true;
}

static bool can_take_files(const struct updater *updater)
{
	const struct checkout *checkout = updater->checkout;

	for (size_t i = 0; i < index_count(&checkout->difference); i++) {
		const struct file *file = baseline_find(
			updater->merge->baseline, index_at(&checkout->difference, i)->entry.path);

		if (file && !versions_match(file->guest, file->base))
			return false;
	}
	for (const char *const *mark = repository_busy_marks; *mark; mark++) {
		if (checkout_guest_has(updater->merge, checkout, *mark))
			return false;
	}
	return !is_locked(updater, "index") && can_set(updater, checkout->guest.current);
}

static void mark_difference(struct merge *merge, const struct checkout *checkout)
{
	for (size_t i = 0; i < index_count(&checkout->difference); i++) {
		struct file *file = baseline_get(merge->baseline,
						 index_at(&checkout->difference, i)->entry.path);

		file->is_vital = checkout->guest_follows;
		file->is_put_off |= !checkout->guest_follows;
	}
	baseline_sort(merge->baseline);
}

/* New commits of a shallow repository may end where the guest's history does not. */
static int add_shallow(struct updater *updater, struct err *e)
{
	const struct file *guests = checkout_find(updater->merge, updater->checkout, "shallow");
	scoped_heap char *path = path_join(updater->checkout->repository.common, "shallow");
	scoped_heap char *known =
		guests ? merge_read_text(updater->merge, guests, guests->guest, INDEX_MAX) : NULL;
	scoped_buffer hosts = { 0 }, both = { 0 };

	if (file_read_at(AT_FDCWD, path, INDEX_MAX, &hosts) < 0 ||
	    strstr(known ?: "", (char *)hosts.bytes))
		return 0;
	buffer_printf(&both, "%s%s", known ?: "", hosts.bytes);
	return add_state(updater, "shallow", both.bytes, both.len, e);
}

static int add_objects(struct updater *updater, struct err *e)
{
	struct checkout *checkout = updater->checkout;
	struct git_call list = GIT("rev-list", "--objects", "--ignore-missing",
				   "--missing=allow-any", "--stdin");

	if (!updater->wanted.len)
		return 0;
	for (size_t i = 0; i < index_count(&checkout->guest.all); i++)
		buffer_printf(&updater->wanted, "^%s\n",
			      index_at(&checkout->guest.all, i)->entry.target);
	list.input = &updater->wanted;

	scoped_fd objects = git_run(&checkout->repository, list, e);
	if (objects < 0 || checkout_make_scratch(checkout, e) < 0)
		return -1;
	if (lseek(objects, 0, SEEK_END) == 0)
		return 0;

	scoped_heap char *base = path_join(checkout->scratch, "pack");
	struct git_call pack = GIT("pack-objects", "--quiet", base);
	pack.input_file = objects;
	if (!git_try(&checkout->repository, pack, e) || add_shallow(updater, e) < 0)
		return -1;

	scoped_listing *listing = listing_open(AT_FDCWD, checkout->scratch);
	for (const char *name; (name = listing_next(listing));) {
		scoped_heap char *source = path_join(checkout->scratch, name);
		scoped_heap char *path = xasprintf("%s/objects/pack/%s", checkout->guest_dir, name);

		if (strncmp(name, "pack-", strlen("pack-")) == 0 &&
		    scan_add_tree(updater->gits, source, path, e) < 0)
			return -1;
	}
	return 0;
}

/* A merge or rebase of the host's leaves marks in the files, and a guest's needs them as they are.
 */
static void put_off_all(struct merge *merge, const struct checkout *checkout,
			const struct scan *scan)
{
	for (size_t i = 0; i < index_count(&scan->found); i++) {
		const char *path = index_at(&scan->found, i)->entry.path;

		if (checkout_of(merge, path) == checkout)
			baseline_get(merge->baseline, path);
	}
	baseline_sort(merge->baseline);
	for (struct file *file = baseline_at(merge->baseline, 0);
	     file < baseline_end(merge->baseline); file++)
		file->is_put_off |= checkout_of(merge, file->path) == checkout;
}

/* Returns whether the host's HEAD is where the merge has left it, or -1. */
static int read_host_again(const struct merge *merge, struct checkout *checkout, struct err *e)
{
	const bool has_advanced = checkout->host_advances && merge->is_written_back;
	scoped_heap char *head =
		xstrdup(refs_head(has_advanced ? &checkout->guest : &checkout->host) ?: "");

	if (refs_read_hosts(&checkout->host, &checkout->repository, e) < 0)
		return -1;
	return objects_match(head, refs_head(&checkout->host)) &&
	       !repository_is_busy(&checkout->repository);
}

int git_update_prepare(struct merge *merge, struct checkout *checkout, const struct scan *scan,
		       struct scan *gits, struct index *locks, struct changes *changes,
		       struct err *e)
{
	scoped(updater_free) struct updater updater = { .merge = merge,
							.checkout = checkout,
							.scan = scan,
							.gits = gits,
							.locks = locks,
							.changes = changes };
	scoped_heap char *dot_git = path_join(checkout->path, GIT_DIR);
	const bool was_to_follow = checkout->guest_follows;
	/* After the scan, so that the files are known to be of this commit. */
	const int is_steady = read_host_again(merge, checkout, e);

	if (is_steady < 0)
		return -1;
	if (!is_steady || checkout->is_guest_busy)
		put_off_all(merge, checkout, scan);

	const bool may_send = !scan_is_left_out(scan, dot_git);
	const int follows = was_to_follow && is_steady && may_send && can_take_files(&updater) ?
				    move_index(&updater, e) :
				    false;
	if (follows < 0)
		return -1;
	checkout->guest_follows = follows;
	if (was_to_follow)
		mark_difference(merge, checkout);
	if (!may_send)
		return 0;
	if (update_refs(&updater, e) < 0 || add_objects(&updater, e) < 0)
		return -1;
	refs_free(&checkout->agreed);
	checkout->agreed = updater.agreed;
	updater.agreed = (struct refs){ 0 };
	return 0;
}

int git_update_remember(struct merge *merge, const struct checkout *checkout, struct err *e)
{
	scoped_heap char *path = path_join(checkout->guest_dir, "packed-refs");
	scoped_buffer text = { 0 };

	git_send_list_refs(&checkout->agreed, true, &text);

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
