#include "sandbox/workspace/git/import_commits.h"

#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/quarantine.h"

#define SERIES_MAX 10000
#define ONE_BY_ONE_MAX 256
#define UNCOMMITTED "uncommitted"
#define COMMITTER "wick@localhost"

struct taker {
	struct merge *merge;
	struct checkout *checkout;
	const struct repository *repository;
	struct changes *changes;
};

static void report(const struct taker *taker, const char *name, const char *saved_as,
		   const char *note)
{
	struct change *change = changes_add(taker->changes, tip_kind(name), tip_title(name), false,
					    saved_as ? ref_short_name(saved_as) : NULL);

	change->note = note;
	if (strcmp(taker->checkout->path, ARCHIVE_ROOT) != 0)
		change->repository = xstrdup(taker->checkout->path);
}

static char *own_prefix(const struct merge *merge)
{
	char *prefix = xasprintf("wick-%s", merge->sandbox_id);

	for (char *dot; (dot = strchr(prefix, '.'));) /* which Git has rules for */
		*dot = '-';
	return prefix;
}

bool ref_is_set_aside(const struct merge *merge, const char *name)
{
	scoped_heap char *prefix = own_prefix(merge);
	const char *title = ref_short_name(name);

	if (strncmp(title, prefix, strlen(prefix)) != 0)
		return false;
	title += strlen(prefix);
	return title[strspn(title, "-0123456789")] == '/';
}

static char *name_in_series(const struct merge *merge, int series, const char *name)
{
	const char *space = path_is_beneath(name, REFS_TAGS)  ? REFS_TAGS :
			    path_is_beneath(name, REFS_NOTES) ? REFS_NOTES :
								REFS_HEADS;
	scoped_heap char *prefix = own_prefix(merge);
	scoped_heap char *number = series == 1 ? xstrdup("") : xasprintf("-%d", series);
	char *aside = xasprintf("%s/%s%s/%s%s", space, prefix, number,
				path_is_beneath(name, GUESTS_STASHES) ? "stash-" : "",
				tip_title(name));

	if (path_is_beneath(name, GUESTS_WORK_TREES))
		*strrchr(aside, '/') = '-';
	return aside;
}

static bool clashes(const struct refs *refs, const char *name)
{
	for (size_t i = 0; i < index_count(&refs->all); i++) {
		const char *other = index_at(&refs->all, i)->entry.path;

		if (path_is_beneath(other, name) || path_is_beneath(name, other))
			return true;
	}
	return false;
}

/* After the guest has rewritten its history, the earlier branch stays, and a new series begins. */
static int set_aside(const struct taker *taker, const struct item *tip, const char *note,
		     struct err *e)
{
	const char *new = tip->entry.target;
	scoped_refs known = { 0 };

	if (refs_read_hosts(&known, taker->repository, e) < 0)
		return -1;
	for (int series = 1; series <= SERIES_MAX; series++) {
		scoped_heap char *name = name_in_series(taker->merge, series, tip->entry.path);
		const struct item *old = index_find(&known.all, name);

		/* The guest's own Git does not take it for a reference either. */
		if (series == 1 && !git_try(NULL, GIT("check-ref-format", name), e))
			return e->errnum ? -1 : 0;
		if (old && objects_match(old->entry.target, new))
			return 0;
		if (old ? (old->flags & REF_IS_CHECKED_OUT) || tip_kind(name) == CHANGE_TAG ||
				    !git_is_ancestor(taker->repository, old->entry.target, new) :
			  clashes(&known, name))
			continue;
		if (!refs_update(taker->repository, name, old ? old->entry.target : "", new, e))
			return -1;
		report(taker, tip->entry.path, name, note);
		return 0;
	}
	return fail(e, "the sandbox has %d series of branches; delete some", SERIES_MAX);
}

/* Returns whether the host's references lack the commit, or -1. */
static int is_new(const struct taker *taker, const struct item *tip, struct err *e)
{
	const char *also = tip->flags == FATE_STASH ? "--reflog" : "--all";
	scoped_fd list = git_run(taker->repository,
				 GIT("rev-list", "-1", tip->entry.target, "--not", "--all", also),
				 e);

	return list < 0 ? -1 : lseek(list, 0, SEEK_END) > 0;
}

/* The user's next `git stash pop` must bring what they have stashed themselves. */
static bool may_push_stash(const struct taker *taker, const char *prefix)
{
	scoped_heap char *top = git_read_line(taker->repository,
					      GIT("log", "--walk-reflogs", "-1", "--format=-%gs",
						  REFS_STASH, "--"));

	return !top ||
	       (strncmp(top + 1, prefix, strlen(prefix)) == 0 && top[1 + strlen(prefix)] == ':');
}

static int take_stash(const struct taker *taker, const struct item *tip, const char *message,
		      struct err *e)
{
	scoped_heap char *prefix = own_prefix(taker->merge);
	scoped_heap char *own_message = xasprintf("%s: %.1000s", prefix, message);
	const int is_missing = is_new(taker, tip, e);

	if (is_missing <= 0)
		return is_missing;
	if (!may_push_stash(taker, prefix))
		return set_aside(taker, tip, NULL, e);
	if (!git_try(taker->repository,
		     GIT("update-ref", "--create-reflog", "-m", own_message, REFS_STASH,
			 tip->entry.target),
		     e))
		return -1;
	report(taker, tip->entry.path, NULL, NULL);
	return 0;
}

/* Returns whether all were made at once. */
static bool create_all(const struct taker *taker)
{
	struct git_call call = GIT("update-ref", "--no-deref", "-m", "wick", "--stdin");
	const struct index *tips = &taker->checkout->tips;
	scoped_buffer commands = { 0 };

	for (size_t i = 0; i < index_count(tips); i++) {
		const struct item *tip = index_at(tips, i);

		if (tip->flags == FATE_CREATE)
			buffer_printf(&commands, "create %s %s\n", tip->entry.path,
				      tip->entry.target);
	}
	call.input = &commands;
	return !commands.len || git_try(taker->repository, call, &(struct err){ 0 });
}

static int take_named(const struct taker *taker, struct err *e)
{
	const struct checkout *checkout = taker->checkout;
	const bool has_created = create_all(taker);
	size_t count = 0;

	for (size_t i = 0; i < index_count(&checkout->tips); i++) {
		const struct item *tip = index_at(&checkout->tips, i);
		const char *name = tip->entry.path, *old = refs_get(&checkout->host, name) ?: "";

		if (tip->flags == FATE_GUARDED && set_aside(taker, tip, GUARDED_NOTE, e) < 0)
			return -1;
		if (tip->flags != FATE_CREATE && tip->flags != FATE_MOVE &&
		    tip->flags != FATE_ASIDE)
			continue;

		const bool is_done = tip->flags == FATE_CREATE && has_created;
		if (!is_done && ++count > ONE_BY_ONE_MAX)
			return fail(e, "over %d references clash with the host's; delete some",
				    ONE_BY_ONE_MAX);
		if (is_done || (tip->flags != FATE_ASIDE &&
				refs_update(taker->repository, name, old, tip->entry.target, e)))
			report(taker, name, NULL, NULL);
		else if (set_aside(taker, tip,
				   refs_is_current(&checkout->guest, name) ? checkout->obstacle :
									     NULL,
				   e) < 0)
			return -1;
	}
	return 0;
}

static int take_unnamed(const struct taker *taker, struct err *e)
{
	const struct checkout *checkout = taker->checkout;

	for (size_t i = 0; i < index_count(&checkout->tips); i++) {
		const struct item *tip = index_at(&checkout->tips, i);
		const int is_missing = tip->flags == FATE_ASIDE_IF_NEW ? is_new(taker, tip, e) :
									 false;

		if (is_missing < 0 || (is_missing && set_aside(taker, tip, NULL, e) < 0))
			return -1;
	}
	for (size_t i = 0; i < index_count(&checkout->stash_log); i++) {
		const struct archive_entry *stash = &index_at(&checkout->stash_log, i)->entry;
		const struct item *tip = index_find(&checkout->tips, stash->path);

		if (tip && tip->flags == FATE_STASH && take_stash(taker, tip, stash->target, e) < 0)
			return -1;
	}
	return 0;
}

static void append_c_quoted(struct buffer *to, const char *text)
{
	buffer_append_u8(to, '"');
	for (; *text; text++) {
		if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
			buffer_printf(to, "\\%03o", (unsigned char)*text);
		else
			buffer_append_u8(to, *text);
	}
	buffer_printf(to, "\"\n");
}

static int write_file_command(const struct taker *taker, const struct file *file, int stream)
{
	const enum archive_type type = file->guest.type;
	const bool has_content = type == ARCHIVE_FILE || type == ARCHIVE_SYMLINK;
	scoped_buffer command = { 0 };
	struct blob blob;

	errno = ENODATA;
	if (!merge_find_blob(taker->merge, file, &blob))
		return -1;
	if (has_content)
		buffer_printf(&command, "M %s inline ",
			      type == ARCHIVE_SYMLINK	 ? "120000" :
			      file->guest.mode & S_IXUSR ? "100755" :
							   "100644");
	else
		buffer_printf(&command, "D ");
	append_c_quoted(&command, checkout_git_path(taker->checkout, file->path));
	if (has_content)
		buffer_printf(&command, "data %" PRIu64 "\n", blob.size);
	if (write_all(stream, command.bytes, command.len) < 0)
		return -1;
	if (!has_content)
		return 0;
	errno = EFBIG; /* as hard links could make it */
	if (lseek(stream, 0, SEEK_CUR) + blob.size > taker->merge->size_max ||
	    lseek(blob.fd, (off_t)blob.offset, SEEK_SET) < 0)
		return -1;
	return archive_copy_sparse(blob.fd, stream, blob.size);
}

static int commit_uncommitted(const struct taker *taker, const char *name, struct err *e)
{
	static const char message[] = "What the sandbox has not committed\n";
	const struct index *paths = &taker->checkout->uncommitted;
	const char *parent = refs_head(&taker->checkout->guest);
	struct git_call import = GIT("fast-import", "--quiet", "--force", "--date-format=now");
	scoped_fd stream = import.input_file = store_temporary_file(e);
	scoped_heap char *head =
		xasprintf("commit %s\ncommitter wick <" COMMITTER "> now\ndata %zu\n%s%s%s\n", name,
			  strlen(message), message, parent ? "from " : "deleteall", parent ?: "");

	if (stream < 0)
		return -1;
	if (write_all(stream, head, strlen(head)) < 0)
		return fail_errno(e, "write to the store");
	for (size_t i = 0; i < index_count(paths); i++) {
		const char *path = index_at(paths, i)->entry.path;

		if (write_file_command(taker, baseline_find(taker->merge->baseline, path), stream) <
		    0)
			return fail_errno(e, "commit the sandbox's %s", path);
	}
	return git_try(taker->repository, import, e) ? 0 : -1;
}

/* Only a commit of our own is replaced. */
static bool may_replace(const struct taker *taker, const struct item *ref)
{
	scoped_heap char *committer = git_read_line(
		taker->repository, GIT("log", "-1", "--format=%ce", ref->entry.target, "--"));

	return !(ref->flags & REF_IS_CHECKED_OUT) && committer && strcmp(committer, COMMITTER) == 0;
}

/* What the guest has not committed of the files that stay behind is one commit on top of its HEAD.
 */
static int update_uncommitted(const struct taker *taker, struct err *e)
{
	const struct checkout *checkout = taker->checkout;

	for (int series = 1; series <= SERIES_MAX; series++) {
		scoped_heap char *name = name_in_series(taker->merge, series, UNCOMMITTED);
		const struct item *old = index_find(&checkout->host.all, name);

		if (old ? !may_replace(taker, old) : clashes(&checkout->host, name))
			continue;
		if (!index_count(&checkout->uncommitted))
			return !old || refs_update(taker->repository, name, old->entry.target, "",
						   e) ?
				       0 :
				       -1;
		if (commit_uncommitted(taker, name, e) < 0)
			return -1;
		if (checkout->has_new_uncommitted)
			report(taker, UNCOMMITTED, name, NULL);
		return 0;
	}
	return fail(e, "the sandbox has %d series of branches; delete some", SERIES_MAX);
}

int checkouts_take_commits(struct merge *merge, struct changes *changes, struct err *e)
{
	for_each_checkout(checkout, merge) {
		const struct taker taker = { .merge = merge,
					     .checkout = checkout,
					     .repository = &checkout->repository,
					     .changes = changes };

		if (git_objects_import(checkout, e) < 0 || take_named(&taker, e) < 0 ||
		    take_unnamed(&taker, e) < 0 ||
		    (index_count(&checkout->uncommitted) && update_uncommitted(&taker, e) < 0))
			return wrap(e, "take the sandbox's commits");
	}
	return 0;
}

/* What the commits have deleted is no longer an edit that could be restored. */
static void forget_deletions(const struct taker *taker)
{
	const struct index *difference = &taker->checkout->difference;

	for (size_t i = 0; i < index_count(difference); i++) {
		const struct item *item = index_at(difference, i);
		struct file *file = baseline_find(taker->merge->baseline, item->entry.path);

		if (file && !DIFFERENCE_NEW_MODE(item) && file->written.type == ABSENT)
			file->is_written = false;
	}
}

/* If the user has used Git since the plan, the files leave again with the next merge. */
static int advance(const struct taker *taker, struct journal *journal, struct err *e)
{
	struct checkout *checkout = taker->checkout;
	const struct item *tip = index_find(&checkout->tips, checkout->guest.current);
	const char *name = tip->entry.path, *old = refs_head(&checkout->host) ?: "";
	scoped_heap char *move = xasprintf("%s %s %s", name, old, tip->entry.target);
	scoped_refs now = { 0 };

	if (journal_add(journal,
			&(struct archive_entry){ .header = { .type = JOURNAL_MOVE },
						 .path = checkout->path,
						 .target = move },
			-1, NO_VERSION) < 0 ||
	    journal_sync(journal) < 0)
		return fail_errno(e, "write to the journal");
	if (refs_read_hosts(&now, taker->repository, e) < 0)
		return -1;
	if (!refs_is_current(&now, name) || !objects_match(refs_head(&now), old) ||
	    refs_move_checkout(taker->repository, name, old, tip->entry.target, e) < 0) {
		taker->merge->needs_another = true;
		return set_aside(taker, tip, "you have used Git meanwhile", e);
	}
	forget_deletions(taker);
	report(taker, name, NULL, NULL);
	return 0;
}

int checkouts_finish(struct merge *merge, struct journal *journal, struct changes *changes,
		     struct err *e)
{
	for_each_checkout(checkout, merge) {
		const struct taker taker = { .merge = merge,
					     .checkout = checkout,
					     .repository = &checkout->repository,
					     .changes = changes };
		const bool has_none_left = checkout->is_uncommitted_stale &&
					   !index_count(&checkout->uncommitted);

		if ((checkout->host_advances && advance(&taker, journal, e) < 0) ||
		    (has_none_left && update_uncommitted(&taker, e) < 0))
			return wrap(e, "take the sandbox's commits");
	}
	checkouts_mark_seen(merge);
	return 0;
}
