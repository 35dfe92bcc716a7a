/* Reverses a folder's write-backs from their journals, and reverses those undos. */
#include <fcntl.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/workspace/git/read_objects.h"
#include "sandbox/workspace/git/refs.h"
#include "sandbox/workspace/handle.h"
#include "sandbox/workspace/journal.h"

#define PATHS_LISTED_MAX 5

struct undo {
	const char *root;
	struct tree host;
	struct journal_entries entries;
	struct journal journal;
	struct changes *changes;
	uint32_t conflict_id;
	struct index staying; /* the files of commits that stay */
};

static void undo_close(struct undo *undo)
{
	tree_close(&undo->host);
	journal_entries_free(&undo->entries);
	journal_close(&undo->journal);
	index_free(&undo->staying);
}

/* A JOURNAL_MOVE. */
struct move {
	char text[PATH_MAX];
	const char *name, *old, *new; /* an empty commit for a branch that does not exist */
};

static void parse_move(struct move *move, const struct item *item)
{
	char *rest = move->text;

	(void)snprintf(move->text, sizeof(move->text), "%s", item->entry.target);
	move->name = strsep(&rest, " ");
	move->old = strsep(&rest, " ") ?: "";
	move->new = rest ?: "";
}

static int journal_reversal(struct undo *undo, const struct item *old)
{
	const char *path = old->entry.path;
	struct move move;

	if (old->entry.header.type != JOURNAL_MOVE) {
		if (versions_match(version_at(&undo->host, path), version_of(old)))
			return 0;
		return journal_back_up(&undo->journal, &undo->host, path, version_of(old));
	}
	parse_move(&move, old);

	scoped_heap char *back = xasprintf("%s %s %s", move.name, move.new, move.old);
	return journal_add_marker(&undo->journal, JOURNAL_MOVE, path, back);
}

/*
 * Returns whether the branch is checked out and still where the move has left it, or -1. If so, it
 * is moved back unless this is a dry run.
 */
static int move_back(struct undo *undo, const struct item *item, bool is_dry_run, struct err *e)
{
	scoped_heap char *work_tree = path_join(undo->root, item->entry.path);
	scoped_repository repository = { 0 };
	scoped_refs refs = { 0 };
	struct move move;

	parse_move(&move, item);
	if (!repository_open(&repository, work_tree, undo->root))
		return false;
	if (refs_read_host(&refs, &repository, e) < 0)
		return -1;

	const char *now = refs_get(&refs, move.name), *name = ref_short_name(move.name);
	if (!refs_is_current(&refs, move.name) ||
	    !(objects_match(now, move.new) || objects_match(now, move.old))) {
		changes_add(
			undo->changes, CHANGE_CONFLICT, name, false,
			"the branch has moved on or is not checked out, so its commits and their "
			"files stay; see 'git revert'");
		return difference_read(&repository, item->entry.path, move.old, move.new,
				       &undo->staying, e);
	}
	/* An undo that was cut short may have moved the branch already. */
	if (!objects_match(now, move.new) || is_dry_run)
		return objects_match(now, move.new);
	if (refs_move_checkout(&repository, move.name, move.new, move.old, e) < 0)
		return -1;
	changes_add(undo->changes, CHANGE_BRANCH, name, false, NULL);
	return true;
}

static bool can_reverse(const struct undo *undo, const struct item *old)
{
	if (old->entry.header.type == JOURNAL_MOVE)
		return old->flags;
	return !index_find(&undo->staying, old->entry.path);
}

static int put_back(struct undo *undo, const struct item *old, const char *path)
{
	struct archive_entry entry = old->entry;

	entry.path = path;
	if (lseek(undo->entries.fd, (off_t)old->offset, SEEK_SET) < 0)
		return -1;
	return tree_put(&undo->host, &entry, undo->entries.fd);
}

static int put_back_as_copy(struct undo *undo, const struct item *old)
{
	scoped_heap char *copy = conflict_copy_name(old->entry.path, undo->conflict_id);

	if (put_back(undo, old, copy) < 0)
		return -1;
	changes_add(undo->changes, CHANGE_CONFLICT, old->entry.path,
		    old->entry.header.type == ARCHIVE_DIR, NULL)
		->saved_as = xstrdup(copy);
	return 0;
}

static int undo_file(struct undo *undo, const struct item *old)
{
	const char *path = old->entry.path;
	const struct version next = journal_after(&undo->entries, old);
	const struct version was = version_of(old), now = version_at(&undo->host, path);
	const bool is_dir = now.type == ARCHIVE_DIR, was_dir = was.type == ARCHIVE_DIR;
	/* A folder gets its mode last, so it may not have it yet. */
	const bool is_unedited = versions_match(now, next) || (is_dir && next.type == ARCHIVE_DIR);

	if (versions_match(now, was) || was.type == SPECIAL)
		return 0;
	if (was.type == ABSENT && !is_unedited) {
		changes_add(undo->changes, CHANGE_CONFLICT, path, is_dir,
			    "you have changed it since, so it stays");
		return 0;
	}
	if (!is_unedited && now.type != ABSENT && !(is_dir && was_dir))
		return put_back_as_copy(undo, old);
	if (now.type != ABSENT && (was.type == ABSENT || is_dir != was_dir) &&
	    tree_remove(&undo->host, path, is_dir) < 0) {
		if (errno != ENOTEMPTY)
			return -1;
		return was.type == ABSENT ? 0 : put_back_as_copy(undo, old);
	}
	if (was.type != ABSENT && put_back(undo, old, path) < 0)
		return -1;
	if (is_dir && was_dir)
		tree_defer_mode(&undo->host, &old->entry);
	changes_add(undo->changes, change_between(now, was), path,
		    was.type == ABSENT ? is_dir : was_dir, NULL);
	return 0;
}

/* Nothing could be taken out of a folder that the guest has made read-only. */
static void make_dirs_writable(struct undo *undo)
{
	for_each_item(old, &undo->entries.before) {
		const struct version next = journal_after(&undo->entries, old);
		const char *path = old->entry.path, *name;
		struct stat st;

		if (next.type != ARCHIVE_DIR || (next.mode & S_IRWXU) == S_IRWXU ||
		    tree_stat(&undo->host, path, &st) < 0 || !S_ISDIR(st.st_mode))
			continue;

		const int parent = tree_find(&undo->host, path, &name);
		(void)!fchmodat(parent, name, st.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW);
	}
}

static int reverse(struct undo *undo, struct err *e)
{
	const struct index *before = &undo->entries.before;
	struct err later, *cause = e;

	for_each_item(old, before) {
		const int can_move = old->entry.header.type == JOURNAL_MOVE ?
					     move_back(undo, old, true, e) :
					     false;

		if (can_move < 0)
			return -1;
		old->flags = can_move;
	}
	make_dirs_writable(undo);
	for (size_t i = index_count(before); i--;) {
		const struct item *old = index_at(before, i);

		if (can_reverse(undo, old) && journal_reversal(undo, old) < 0)
			return fail_errno(e, "keep %s in a journal", old->entry.path);
	}
	if (journal_sync(&undo->journal) < 0)
		return fail_errno(e, "sync its journal");
	for (size_t i = index_count(before); i--;) {
		const struct item *old = index_at(before, i);

		if (!can_reverse(undo, old))
			continue;
		if (old->entry.header.type == JOURNAL_MOVE) {
			/* A branch's files go back only together with the branch. */
			if (move_back(undo, old, false, e) < 0)
				return -1;
		} else if (undo_file(undo, old) < 0) {
			(void)fail_errno(cause, "put back %s", old->entry.path);
			cause = &later;
		}
	}
	if (tree_apply_modes(&undo->host, cause) < 0 || cause != e)
		return advise(e, "mend that, and try again");
	return syncfs(undo->host.root) < 0 ? fail_errno(e, "sync the folder") : 0;
}

static int undo_last(const struct workspace *workspace, bool redoes, struct changes *changes,
		     struct err *e)
{
	const char *path = workspace->path, *subject = redoes ? "undo in" : "write-back to";
	scoped_fd lock = -1;
	scoped_fd journals = journals_open_locked(path, &lock, e);
	scoped_buffer names = { 0 };

	if (journals < 0 && e->errnum != ENOENT)
		return -1;
	if (journals >= 0)
		journals_list(journals, redoes ? JOURNAL_UNDO : JOURNAL_WRITE, &names);
	if (!names.len)
		return fail(e, "there is no %s %s to %s; run this in the workspace's own folder",
			    subject, path, redoes ? "reverse" : "undo");

	const char *name = (char *)names.bytes;
	scoped(undo_close) struct undo undo = {
		.root = path,
		.host = merge_tree(workspace->dir),
		.entries = JOURNAL_ENTRIES_INIT,
		.journal = JOURNAL_INIT(journals, redoes ? JOURNAL_WRITE : JOURNAL_UNDO),
		.changes = changes,
		.conflict_id = (uint32_t)store_random(),
	};
	git_reset_cpu_budget();
	if (journal_read(&undo.entries, journals, name, true, e) < 0 || reverse(&undo, e) < 0)
		return wrap(e, "reverse the last %s %s", subject, path);
	journal_finish(&undo.journal);
	if (unlinkat(journals, name, 0) < 0)
		return fail_errno(e, "remove the journal of what is undone");
	return 0;
}

/* An undo may take the only copy of a sandbox's work out of the folder. */
static void flag_sandboxes(const char *dir)
{
	struct err ignored;
	json_auto_t *all = sandbox_list(NULL, &ignored);
	json_auto_t *ids = workspace_list_sandboxes(all, dir);

	for (size_t i = 0; i < json_array_size(ids); i++) {
		scoped_sandbox *sandbox = sandbox_open(text_in(ids, i), &ignored);

		if (sandbox) {
			scoped_record_copy record = sandbox_record(sandbox);

			record_set_flag(&record, RECORD_UNDONE);
		}
	}
}

int workspace_undo(struct workspace *workspace, bool redoes, struct changes *changes, struct err *e)
{
	const int result = undo_last(workspace, redoes, changes, e);

	changes->other_version = redoes ? "the undone" : "the earlier";
	if (changes_count(changes))
		flag_sandboxes(workspace->path);
	return result;
}

static json_t *describe(int journals, const char *name, struct err *e)
{
	scoped_journal_entries entries = JOURNAL_ENTRIES_INIT;
	json_auto_t *paths = json_array();
	json_int_t count = 0;
	struct stat st = { 0 };

	if (journal_read(&entries, journals, name, false, e) < 0)
		return NULL;
	fstat(entries.fd, &st);
	for_each_item(old, &entries.before) {
		if (old->entry.header.type != JOURNAL_MOVE && count++ < PATHS_LISTED_MAX)
			json_array_append_new(paths, json_printable(old->entry.path));
	}
	return json_pack("{sI sI sO}", "time", (json_int_t)st.st_mtime, "change_count", count,
			 "paths", paths);
}

json_t *workspace_list_write_backs(struct workspace *workspace, struct err *e)
{
	scoped_fd lock = -1;
	scoped_fd journals = journals_open_locked(workspace->path, &lock, e);
	json_auto_t *list = json_array();
	scoped_buffer names = { 0 };

	if (journals < 0)
		return e->errnum == ENOENT ? json_array() : NULL;
	journals_list(journals, JOURNAL_WRITE, &names);
	for_each_string(name, &names) {
		if (json_array_append_new(list, describe(journals, name, e)) < 0)
			return NULL;
	}
	return json_incref(list);
}
