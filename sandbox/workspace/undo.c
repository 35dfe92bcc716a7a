#include "sandbox/workspace/undo.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/json.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/read_objects.h"
#include "sandbox/workspace/git/refs.h"
#include "sandbox/workspace/journal.h"
#include "sandbox/workspace/merge.h"

#define PATHS_LISTED_MAX 5

struct undoing {
	const char *root;
	struct tree host;
	struct journal_steps steps;
	struct journal journal;
	struct changes *changes;
	uint32_t suffix;
	struct index staying; /* the files of commits that stay */
};

static void undoing_close(struct undoing *undoing)
{
	tree_close(&undoing->host);
	journal_steps_free(&undoing->steps);
	journal_close(&undoing->journal);
	index_free(&undoing->staying);
}

struct move {
	char *text;
	const char *name, *old, *new; /* an empty text for a branch that does not exist */
};

static struct move parse_move(const struct item *step)
{
	struct move move = { .text = xstrdup(step->entry.target) };
	char *rest = move.text;

	move.name = strsep(&rest, " ");
	move.old = strsep(&rest, " ") ?: "";
	move.new = rest ?: "";
	return move;
}

static int note_reversal(struct undoing *undoing, const struct item *old)
{
	if (old->entry.header.type != JOURNAL_MOVE) {
		const struct version was = version_of(old);

		if (versions_match(version_at(&undoing->host, old->entry.path), was))
			return 0;
		return journal_note(&undoing->journal, &undoing->host, old->entry.path, was);
	}

	const struct move move = parse_move(old);
	scoped_heap char *text = move.text;
	scoped_heap char *back = xasprintf("%s %s %s", move.name, move.new, move.old);
	return journal_add(&undoing->journal,
			   &(struct archive_entry){ .header = { .type = JOURNAL_MOVE },
						    .path = old->entry.path,
						    .target = back },
			   -1, NO_VERSION);
}

/* Returns whether the branch is checked out, and still where the move has left it; or -1. */
static int open_moved(struct undoing *undoing, const struct item *step, const struct move *move,
		      struct repository *repository, struct err *e)
{
	scoped_heap char *work_tree = path_join(undoing->root, step->entry.path);
	scoped_refs refs = { 0 };

	if (!repository_open(repository, work_tree, undoing->root))
		return false;
	if (refs_read_hosts(&refs, repository, e) < 0)
		return -1;

	/* An undo that was cut short may have moved it already. */
	const char *now = refs_get(&refs, move->name);
	if (refs_is_current(&refs, move->name) &&
	    (objects_match(now, move->new) || objects_match(now, move->old)))
		return objects_match(now, move->new);
	changes_add(undoing->changes, CHANGE_CONFLICT, ref_short_name(move->name), false, NULL)
		->note = "the branch has moved on or is not checked out, so its commits and their "
			 "files stay; see 'git revert'";
	return difference_read(repository, step->entry.path, move->old, move->new,
			       &undoing->staying, e);
}

/* Sets its flags if it can be reversed. */
static int check_move(struct undoing *undoing, struct item *step, struct err *e)
{
	const struct move move = parse_move(step);
	scoped_heap char *text = move.text;
	scoped_repository repository = { 0 };
	const int can_move = open_moved(undoing, step, &move, &repository, e);

	step->flags = can_move > 0;
	return can_move < 0 ? -1 : 0;
}

static bool is_due(const struct undoing *undoing, const struct item *old)
{
	return old->entry.header.type == JOURNAL_MOVE ?
		       old->flags :
		       !index_find(&undoing->staying, old->entry.path);
}

static int move_back(struct undoing *undoing, const struct item *step, struct err *e)
{
	const struct move move = parse_move(step);
	scoped_heap char *text = move.text;
	scoped_repository repository = { 0 };
	const int can_move = open_moved(undoing, step, &move, &repository, e);

	if (can_move <= 0)
		return can_move;
	if (refs_move_checkout(&repository, move.name, move.new, move.old, e) < 0)
		return -1;
	changes_add(undoing->changes, CHANGE_BRANCH, ref_short_name(move.name), false, NULL);
	return 0;
}

static int put_back(struct undoing *undoing, const struct item *old, const char *path)
{
	const struct archive_entry entry = { .header = old->entry.header,
					     .path = path,
					     .target = old->entry.target };

	if (lseek(undoing->steps.fd, (off_t)old->offset, SEEK_SET) < 0)
		return -1;
	return tree_put(&undoing->host, &entry, undoing->steps.fd);
}

static int put_beside(struct undoing *undoing, const struct item *old)
{
	scoped_heap char *beside = merge_copy_name(old->entry.path, undoing->suffix);

	if (put_back(undoing, old, beside) < 0)
		return -1;
	changes_add(undoing->changes, CHANGE_CONFLICT, old->entry.path,
		    old->entry.header.type == ARCHIVE_DIR, beside);
	return 0;
}

static int undo_step(struct undoing *undoing, const struct item *old, struct version next)
{
	const char *path = old->entry.path;
	const struct version was = version_of(old), now = version_at(&undoing->host, path);
	const bool is_dir = now.type == ARCHIVE_DIR, was_dir = was.type == ARCHIVE_DIR;
	/* A folder gets its mode last, so it may not have it yet. */
	const bool is_as_left = versions_match(now, next) || (is_dir && next.type == ARCHIVE_DIR);

	if (versions_match(now, was) || was.type == SPECIAL)
		return 0;
	if (was.type == ABSENT && !is_as_left) {
		changes_add(undoing->changes, CHANGE_CONFLICT, path, is_dir, NULL)->note =
			"you have changed it since, so it stays";
		return 0;
	}
	if (!is_as_left && now.type != ABSENT && !(is_dir && was_dir))
		return put_beside(undoing, old);
	if (now.type != ABSENT && (was.type == ABSENT || is_dir != was_dir) &&
	    tree_remove(&undoing->host, path, is_dir) < 0)
		return errno != ENOTEMPTY ? -1 : was.type == ABSENT ? 0 : put_beside(undoing, old);
	if (was.type != ABSENT && put_back(undoing, old, path) < 0)
		return -1;
	if (is_dir && was_dir)
		tree_defer_mode(&undoing->host, &old->entry);
	changes_add(undoing->changes,
		    was.type == ABSENT ? CHANGE_DELETED :
		    now.type == ABSENT ? CHANGE_ADDED :
					 CHANGE_MODIFIED,
		    path, was.type == ABSENT ? is_dir : was_dir, NULL);
	return 0;
}

/* Or nothing could be taken out of one that the guest has made read-only. */
static void open_up_dirs(struct undoing *undoing)
{
	for (size_t i = 0; i < index_count(&undoing->steps.olds); i++) {
		const struct version next = journal_next(&undoing->steps, i);
		const char *path = index_at(&undoing->steps.olds, i)->entry.path, *name;
		struct stat st;

		if (next.type != ARCHIVE_DIR || (next.mode & S_IRWXU) == S_IRWXU ||
		    tree_stat(&undoing->host, path, &st) < 0 || !S_ISDIR(st.st_mode))
			continue;

		const int parent = tree_find(&undoing->host, path, &name);
		(void)!fchmodat(parent, name, st.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW);
	}
}

static int reverse(struct undoing *undoing, struct err *e)
{
	const struct index *olds = &undoing->steps.olds;
	struct err later, *cause = e;

	for (size_t i = 0; i < index_count(olds); i++) {
		if (index_at(olds, i)->entry.header.type == JOURNAL_MOVE &&
		    check_move(undoing, index_at(olds, i), e) < 0)
			return -1;
	}
	open_up_dirs(undoing);
	for (size_t i = index_count(olds); i--;) {
		if (is_due(undoing, index_at(olds, i)) &&
		    note_reversal(undoing, index_at(olds, i)) < 0)
			return fail_errno(e, "keep %s in a journal", index_at(olds, i)->entry.path);
	}
	if (journal_sync(&undoing->journal) < 0)
		return fail_errno(e, "sync its journal");
	for (size_t i = index_count(olds); i--;) {
		const struct item *old = index_at(olds, i);

		if (!is_due(undoing, old))
			continue;
		if (old->entry.header.type == JOURNAL_MOVE) {
			/* Its files go only together with it. */
			if (move_back(undoing, old, e) < 0)
				return -1;
		} else if (undo_step(undoing, old, journal_next(&undoing->steps, i)) < 0) {
			(void)fail_errno(cause, "put back %s", old->entry.path);
			cause = &later;
		}
	}
	if (tree_apply_modes(&undoing->host, cause) < 0 || cause != e)
		return advise(e, "mend that, and try again");
	return syncfs(undoing->host.root) < 0 ? fail_errno(e, "sync the folder") : 0;
}

static int fail_for_none(const char *path, bool redoes, struct err *e)
{
	return fail(e, "there is no %s %s to %s; run this in the workspace's own folder",
		    redoes ? "undo in" : "write-back to", path, redoes ? "reverse" : "undo");
}

int undo_last(int dir, const char *path, bool redoes, struct changes *changes, struct err *e)
{
	scoped_fd lock = store_lock(path, e);
	scoped_fd journals = lock < 0 ? -1 : journals_open(path, false, e);
	scoped_buffer names = { 0 };

	if (journals < 0)
		return e->errnum == ENOENT ? fail_for_none(path, redoes, e) : -1;
	journals_list(journals, redoes ? JOURNAL_UNDO : JOURNAL_WRITE, &names);
	if (!names.len)
		return fail_for_none(path, redoes, e);

	const char *name = (char *)names.bytes;
	scoped(undoing_close) struct undoing undoing = {
		.root = path,
		.host = merge_tree(dir),
		.steps = JOURNAL_STEPS_INIT,
		.journal = JOURNAL_INIT(journals, redoes ? JOURNAL_WRITE : JOURNAL_UNDO),
		.changes = changes,
		.suffix = (uint32_t)store_random(),
	};
	git_begin_job();
	if (journal_read(&undoing.steps, journals, name, true, e) < 0 || reverse(&undoing, e) < 0)
		return wrap(e, "reverse the last %s %s", redoes ? "undo in" : "write-back to",
			    path);
	journal_finish(&undoing.journal);
	if (unlinkat(journals, name, 0) < 0)
		return fail_errno(e, "remove the journal of what is undone");
	return 0;
}

static json_t *describe(int journals, const char *name, struct err *e)
{
	scoped_journal_steps steps = JOURNAL_STEPS_INIT;
	json_t *paths = json_array();
	json_int_t count = 0;
	struct stat st = { 0 };

	if (journal_read(&steps, journals, name, false, e) < 0) {
		json_decref(paths);
		return NULL;
	}
	fstat(steps.fd, &st);
	for (size_t i = 0; i < index_count(&steps.olds); i++) {
		const struct archive_entry *old = &index_at(&steps.olds, i)->entry;

		if (old->header.type != JOURNAL_MOVE && count++ < PATHS_LISTED_MAX)
			json_array_append_new(paths, json_printable(old->path));
	}
	return json_pack("{sI sI so}", "time", (json_int_t)st.st_mtime, "change_count", count,
			 "paths", paths);
}

json_t *undo_list(const char *path, struct err *e)
{
	scoped_fd lock = store_lock(path, e);
	scoped_fd journals = lock < 0 ? -1 : journals_open(path, false, e);
	scoped_buffer names = { 0 };

	if (journals < 0)
		return e->errnum == ENOENT ? json_array() : NULL;
	journals_list(journals, JOURNAL_WRITE, &names);

	json_auto_t *list = json_array();
	struct message rest = { .bytes = names.bytes, .len = names.len };
	for (const char *name; names.len && (name = message_take_text(&rest));) {
		if (json_array_append_new(list, describe(journals, name, e)) < 0)
			return NULL;
	}
	return json_incref(list);
}
