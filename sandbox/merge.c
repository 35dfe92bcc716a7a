#include "sandbox/merge.h"

#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "sandbox/git_guard.h"
#include "sandbox/journal.h"

struct merge {
	const struct merge_request *request;
	struct tree tree;
	struct index arrived;
	const char *withheld;	       /* the last folder that was */
	const struct item *set_aside;  /* the last folder whose name the host's file has kept */
	struct buffer withheld_hashes; /* sorted */
	bool needs_sync;
	size_t failures;
	struct err *first_failure;
};

const char *change_name(enum change change)
{
	static const char *const names[] = { "added",	 "modified", "deleted",
					     "conflict", "withheld", "branch" };

	return names[change];
}

void merge_note_sent(void *index, const char *path, const struct stat *st, uint64_t hash)
{
	const struct parcel_header header = { version_type_of(st),
					      .mode = st->st_mode & ACCESSPERMS };
	struct item *item = index_add(index, &(struct parcel_entry){ header, path, "" });

	item->hash = hash;
	item->stamp = parcel_stamp(path, st);
}

static void report(const struct merge *merge, enum change change, const struct item *item,
		   const char *saved_as)
{
	const bool is_folder = item->entry.header.type == PARCEL_FOLDER;
	scoped_heap char *path = xasprintf("%s%s", item->entry.path, is_folder ? "/" : "");

	merge->request->listener.on_change(merge->request->listener.context, change, path,
					   saved_as);
}

/* Sets errno on failure, and the step must then not be taken. */
static int journal(struct merge *merge, const char *path, const struct item *next)
{
	struct journal *kept = merge->request->journal;

	/* Later commits may need Git's new objects, so an undo leaves them. */
	if (!kept || (path_is_beneath(path, GIT_OBJECTS) && !tree_has(&merge->tree, path)))
		return 0;
	return journal_note(kept, &merge->tree, path, version_of(next));
}

static void note_failure(struct merge *merge, const char *action, const char *path)
{
	if (!merge->failures++)
		(void)fail_errno(merge->first_failure, "%s %s", action, path);
}

static void note_withheld_content(struct merge *merge)
{
	struct buffer *hashes = &merge->withheld_hashes;

	for (size_t i = 0; i < index_count(&merge->arrived); i++) {
		const struct item *item = index_at(&merge->arrived, i);

		if (item->is_guarded && item->entry.header.size &&
		    !versions_match(version_of(item),
				    version_of(index_find(merge->request->sent, item->entry.path))))
			buffer_append(hashes, &item->hash, sizeof(item->hash));
	}
	hashes_sort(hashes);
}

/* Deleting it would then leave no copy. */
static bool has_moved_to_withheld(const struct merge *merge, const struct item *sent)
{
	return hashes_include(&merge->withheld_hashes, sent->hash);
}

/* @is_replaced: the guest has something else there, which will be listed in any case. */
static void discard(struct merge *merge, struct item *sent, bool is_replaced)
{
	const char *path = sent->entry.path;
	const struct version then = version_of(sent);
	const bool is_folder = then.type == PARCEL_FOLDER;
	const struct version hosts = version_on_host(&merge->tree, path, sent);

	if (merge->request->is_elsewhere && !is_replaced)
		report(merge, CHANGE_DELETED, sent, NULL);
	if (hosts.type == ABSENT || sent->is_settled)
		return;
	if (sent->is_guarded || has_moved_to_withheld(merge, sent)) {
		report(merge, CHANGE_WITHHELD, sent, NULL);
	} else if (!versions_match(hosts, then)) {
		if (!is_replaced)
			report(merge, CHANGE_CONFLICT, sent, NULL);
	} else if (is_folder && tree_has_content(&merge->tree, path)) {
		return; /* which is the host's own */
	} else if (journal(merge, path, NULL) == 0 &&
		   tree_remove(&merge->tree, path, is_folder) == 0) {
		report(merge, CHANGE_DELETED, sent, NULL);
		sent->entry.header.type = ABSENT;
	} else if (errno != ENOTEMPTY) {
		note_failure(merge, "delete", path);
	}
}

/* Where the guest has a file for a folder, or the reverse, the old one must go first. */
static void clear_the_way(struct merge *merge)
{
	const struct index *sent = merge->request->sent;

	for (size_t i = 1, end; i < index_count(sent); i = end) {
		const struct parcel_entry *old = &index_at(sent, i)->entry;
		const enum parcel_type type =
			version_of(index_find(&merge->arrived, old->path)).type;

		end = i + 1;
		if (type == ABSENT ||
		    (type == PARCEL_FOLDER) == (old->header.type == PARCEL_FOLDER))
			continue;
		while (end < index_count(sent) &&
		       path_is_beneath(index_at(sent, end)->entry.path, old->path))
			end++;
		for (size_t at = end; at-- > i;)
			discard(merge, index_at(sent, at), at == i);
		for (size_t at = i + 1; at < end; at++)
			index_at(sent, at)->is_passed_over = true; /* by delete_the_rest() */
	}
}

/* A deletion may be half of a move, so it waits until the other half is on the disk. */
static void delete_the_rest(struct merge *merge)
{
	const struct index *sent = merge->request->sent;

	for (size_t i = index_count(sent); i-- > 1;) {
		struct item *item = index_at(sent, i);

		if (item->entry.header.type == ABSENT || item->is_passed_over ||
		    index_find(&merge->arrived, item->entry.path))
			continue;
		if (merge->needs_sync && syncfs(merge->request->folder) < 0) {
			note_failure(merge, "sync", PARCEL_ROOT);
			return;
		}
		merge->needs_sync = false;
		discard(merge, item, false);
	}
}

/* The content of linked files is written once, and @holder->copy says where. */
static int write_entry(struct merge *merge, struct item *item, const char *path)
{
	const bool is_link = item->entry.header.type == PARCEL_HARD_LINK;
	struct item *holder = is_link ? index_find(&merge->arrived, item->entry.target) : item;
	struct parcel_entry entry = { holder->entry.header, path, holder->entry.target };

	if (entry.header.type == PARCEL_FILE && holder->copy)
		entry = (struct parcel_entry){ { PARCEL_HARD_LINK }, path, holder->copy };
	if (journal(merge, path, item) < 0 ||
	    lseek(merge->request->parcel, (off_t)item->offset, SEEK_SET) < 0 ||
	    tree_put(&merge->tree, &entry, merge->request->parcel) < 0)
		return -1;
	merge->needs_sync = true;
	holder->copy = holder->copy ?: xstrdup(path);
	return 0;
}

static void put(struct merge *merge, struct item *item, const char *path, enum change change)
{
	const bool is_renamed = strcmp(path, item->entry.path) != 0;

	item->is_passed_over = write_entry(merge, item, path) < 0;
	if (item->is_passed_over)
		note_failure(merge, "write", path);
	else
		report(merge, change, item, is_renamed ? path : NULL);
}

static void put_beside(struct merge *merge, struct item *item)
{
	scoped_heap char *path = xasprintf("%s%s", item->entry.path, merge->request->suffix);

	if (item->entry.header.type == PARCEL_FOLDER)
		merge->set_aside = item;
	if (tree_has(&merge->tree, path)) {
		item->is_passed_over = true;
		errno = EEXIST;
		note_failure(merge, "write", path);
		merge->set_aside = NULL;
	} else {
		put(merge, item, path, CHANGE_CONFLICT);
	}
}

static void bring(struct merge *merge, struct item *item, const struct item *sent)
{
	const char *path = item->entry.path;
	const struct version then = version_of(sent), guests = version_of(item),
			     hosts = version_on_host(&merge->tree, path, sent);
	const bool host_is_unchanged = versions_match(hosts, then);

	if (versions_match(hosts, guests))
		return;
	if (item->is_guarded || (sent && sent->is_guarded)) {
		merge->withheld = path;
		report(merge, CHANGE_WITHHELD, item, NULL);
	} else if (guests.type == PARCEL_FOLDER && hosts.type == PARCEL_FOLDER) {
		if (host_is_unchanged && journal(merge, path, item) < 0) {
			item->is_passed_over = true;
			note_failure(merge, "set the mode of", path);
		} else if (host_is_unchanged) {
			tree_defer_mode(&merge->tree, &item->entry);
			report(merge, CHANGE_MODIFIED, item, NULL);
		}
	} else if (hosts.type == ABSENT) {
		put(merge, item, path,
		    !sent			 ? CHANGE_ADDED :
		    merge->request->is_elsewhere ? CHANGE_MODIFIED :
						   CHANGE_CONFLICT);
	} else if (host_is_unchanged && hosts.type != PARCEL_FOLDER &&
		   guests.type != PARCEL_FOLDER) {
		put(merge, item, path, CHANGE_MODIFIED);
	} else {
		put_beside(merge, item);
	}
}

static enum parcel_type type_on_host(struct merge *merge, const struct item *item)
{
	const char *name;
	const int folder = tree_find(&merge->tree, item->entry.path, &name);
	struct stat st;

	if (folder < 0 || fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return ABSENT;
	return version_type_of(&st);
}

/* A folder that both sides were thought to have, whose name the host's file has. */
static bool is_still_aside(struct merge *merge, const struct item *item, const struct item *sent)
{
	return item->entry.header.type == PARCEL_FOLDER &&
	       versions_match(version_of(item), version_of(sent)) &&
	       type_on_host(merge, item) == PARCEL_FILE;
}

static void bring_if_changed(struct merge *merge, struct item *item)
{
	const char *path = item->entry.path;
	const struct item *sent = index_find(merge->request->sent, path), *aside = merge->set_aside;

	if (sent && sent->entry.header.type == ABSENT)
		sent = NULL;
	if (is_still_aside(merge, item, sent))
		merge->set_aside = item;
	if (item->entry.header.type == PARCEL_UNCHANGED || item->is_settled ||
	    versions_match(version_of(item), version_of(sent)) ||
	    (merge->withheld && path_is_beneath(path, merge->withheld)))
		return;
	if (aside && path_is_beneath(path, aside->entry.path) && !item->is_guarded) {
		scoped_heap char *moved = xasprintf("%s%s%s", aside->entry.path,
						    merge->request->suffix,
						    path + strlen(aside->entry.path));

		put(merge, item, moved, CHANGE_ADDED);
	} else if (!sent && !item->is_guarded &&
		   type_on_host(merge, item) == version_of(item).type) {
		item->is_put_off = true;
	} else {
		bring(merge, item, sent);
	}
}

/*
 * Where the file system ignores case, a new name that the host seems to have may be an old one that
 * is to be deleted. So these wait for the deletions, if need be for those of the next merge.
 */
static void bring_the_rest(struct merge *merge)
{
	const bool deletions_remain = merge->failures;

	for (size_t i = 1; i < index_count(&merge->arrived); i++) {
		struct item *item = index_at(&merge->arrived, i);

		if (!item->is_put_off)
			continue;
		if (deletions_remain && type_on_host(merge, item) != ABSENT)
			item->is_passed_over = item->entry.header.type != PARCEL_FOLDER;
		else
			bring(merge, item, NULL);
	}
}

/* A new link to a file that is alike on all sides is made to that file. */
static void find_holders(struct merge *merge)
{
	for (size_t i = 0; i < index_count(&merge->arrived); i++) {
		const struct parcel_entry *link = &index_at(&merge->arrived, i)->entry;

		if (link->header.type != PARCEL_HARD_LINK)
			continue;

		struct item *holder = index_find(&merge->arrived, link->target);
		const struct item *sent = index_find(merge->request->sent, link->target);
		const bool was_looked_at = holder->stamp++;
		if (!was_looked_at && versions_match(version_of(holder), version_of(sent)) &&
		    versions_match(version_on_host(&merge->tree, link->target, sent),
				   version_of(sent)) &&
		    !holder->is_guarded)
			holder->copy = xstrdup(link->target);
	}
}

static void carry_over(struct index *next, const struct item *item, bool is_as_sent)
{
	struct parcel_entry entry = { item->entry.header, item->entry.path, "" };

	entry.header.type = version_of(item).type;

	struct item *copy = index_add(next, &entry);
	copy->hash = item->hash;
	copy->stamp = is_as_sent ? item->stamp : 0;
}

static bool is_adopted(const struct item *arrived)
{
	return arrived->entry.header.type != PARCEL_UNCHANGED && !arrived->is_guarded &&
	       !arrived->is_passed_over;
}

static bool stays_as_sent(struct merge *merge, const struct item *old)
{
	const struct item *new = index_find(&merge->arrived, old->entry.path);
	const enum parcel_type type = old->entry.header.type;

	if (type == ABSENT)
		return false;
	if (old->is_guarded || (new ? !is_adopted(new) : merge->failures != 0))
		return true;
	return type == PARCEL_FOLDER && version_of(new).type != PARCEL_FOLDER &&
	       tree_has(&merge->tree, old->entry.path);
}

/*
 * The guest's versions are now the common ones. What was withheld or has failed stays as it was
 * sent, with its folders.
 */
static void rebase(struct merge *merge)
{
	struct index *sent = merge->request->sent, next = { 0 };

	for (size_t i = 0; i < index_count(&merge->arrived); i++) {
		const struct item *item = index_at(&merge->arrived, i);
		const struct item *old = index_find(sent, item->entry.path);

		if (is_adopted(item) && !(old && stays_as_sent(merge, old)))
			carry_over(&next, item, false);
	}
	for (size_t i = 0; i < index_count(sent); i++) {
		if (stays_as_sent(merge, index_at(sent, i)))
			carry_over(&next, index_at(sent, i), true);
	}
	index_sort(&next);
	index_free(sent);
	*sent = next;
}

static void merge_close(struct merge *merge)
{
	tree_close(&merge->tree);
	index_free(&merge->arrived);
	buffer_free(&merge->withheld_hashes);
}

struct tree merge_tree(int folder)
{
	struct stat st;
	const bool is_anothers = geteuid() == 0 && fstat(folder, &st) == 0 && st.st_uid != 0;

	return (struct tree)TREE_INIT(folder, is_anothers ? st.st_uid : (uid_t)-1,
				      is_anothers ? st.st_gid : (gid_t)-1);
}

int merge_read_parcel(const struct merge_request *request, struct index *arrived, struct err *e)
{
	if (index_read(arrived, request->parcel, request->size_max, e) < 0)
		return -1;
	if (index_at(arrived, 0)->entry.header.type != PARCEL_FOLDER)
		return fail(e, "the sandbox sent a file in place of the folder");
	/* An honest agent has left these out. */
	for (size_t i = 1; i < index_count(arrived); i++) {
		const char *path = index_at(arrived, i)->entry.path;

		if (parcel_excludes(request->excludes, path))
			return fail(e, "the sandbox sent %s, which is excluded", path);
	}
	index_expand(arrived, request->sent);
	return 0;
}

int merge_parcel(const struct merge_request *request, struct err *e)
{
	scoped(merge_close) struct merge merge = { request, merge_tree(request->folder),
						   .first_failure = e };
	struct err later;

	if (merge_read_parcel(request, &merge.arrived, e) < 0)
		return -1;
	git_guard(&merge.tree, request->sent, &merge.arrived);
	if (request->settle && request->settle(request, &merge.tree, &merge.arrived, e) < 0)
		return -1;
	note_withheld_content(&merge);
	clear_the_way(&merge);
	find_holders(&merge);
	for (size_t i = 1; i < index_count(&merge.arrived); i++) /* not the folder's own mode */
		bring_if_changed(&merge, index_at(&merge.arrived, i));
	if (!merge.failures)
		delete_the_rest(&merge);
	bring_the_rest(&merge);
	if (tree_apply_modes(&merge.tree, merge.failures ? &later : e) < 0)
		merge.failures++;
	if (request->journal && journal_sync(request->journal) < 0)
		note_failure(&merge, "sync", "the journal");
	rebase(&merge);
	if (merge.failures > 1)
		return wrap(e, "%zu paths failed, first", merge.failures);
	return merge.failures ? -1 : 0;
}
