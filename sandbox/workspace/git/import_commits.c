/* Carries out the plan for a guest's commits, through the host's Git. */
#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/checkout.h"

#define SERIES_MAX 10000
#define SINGLE_UPDATES_MAX 256
#define UNCOMMITTED "uncommitted"
#define TOO_MANY_SERIES "the sandbox has %d series of branches; delete some"

static void report(const struct checkout *checkout, const char *name, const char *saved_as,
		   const char *note)
{
	struct change *change = changes_add(checkout->merge->changes, tip_kind(name),
					    tip_display_name(name), false, note);

	if (saved_as)
		change->saved_as = xstrdup(ref_short_name(saved_as));
	if (strcmp(checkout->path, ARCHIVE_ROOT) != 0)
		change->repository = xstrdup(checkout->path);
}

static char *own_prefix(const struct merge *merge)
{
	char *prefix = xasprintf("wick-%s", merge->sandbox_id);

	for (char *dot; (dot = strchr(prefix, '.'));) /* Git restricts dots in a reference's name */
		*dot = '-';
	return prefix;
}

bool ref_is_renamed(const struct merge *merge, const char *name)
{
	scoped_heap char *prefix = own_prefix(merge);
	const char *title = ref_short_name(name);

	if (strncmp(title, prefix, strlen(prefix)) != 0)
		return false;
	title += strlen(prefix);
	return title[strspn(title, "-0123456789")] == '/';
}

static const char *namespace_of(const char *name)
{
	if (path_is_beneath(name, REFS_TAGS))
		return REFS_TAGS;
	return path_is_beneath(name, REFS_NOTES) ? REFS_NOTES : REFS_HEADS;
}

/* The first series is "wick-ID/NAME", and the second "wick-ID-2/NAME". */
static char *name_in_series(const struct merge *merge, int series, const char *name)
{
	scoped_heap char *prefix = own_prefix(merge);
	scoped_heap char *number = series == 1 ? xstrdup("") : xasprintf("-%d", series);
	char *renamed = xasprintf("%s/%s%s/%s%s", namespace_of(name), prefix, number,
				  path_is_beneath(name, GUEST_STASHES) ? "stash-" : "",
				  tip_display_name(name));

	if (path_is_beneath(name, GUEST_WORK_TREES))
		*strrchr(renamed, '/') = '-';
	return renamed;
}

static bool has_name_clash(const struct refs *refs, const char *name)
{
	for_each_item(item, &refs->all) {
		if (path_is_beneath(item->entry.path, name) ||
		    path_is_beneath(name, item->entry.path))
			return true;
	}
	return false;
}

/* After the guest has rewritten its history, the earlier branch stays, and a new series begins. */
static int save_renamed(const struct checkout *checkout, const struct item *tip, const char *note,
			struct err *e)
{
	const struct repository *repository = &checkout->repository;
	const char *new = tip->entry.target;
	scoped_refs known = { 0 };

	if (refs_read_host(&known, repository, e) < 0)
		return -1;
	for (int series = 1; series <= SERIES_MAX; series++) {
		scoped_heap char *name = name_in_series(checkout->merge, series, tip->entry.path);
		const struct item *old = index_find(&known.all, name);

		/* The guest's own Git does not take a malformed name for a reference either. */
		if (series == 1 && git_do(NULL, GIT("check-ref-format", name), e) < 0)
			return e->errnum ? -1 : 0;
		if (old && objects_match(old->entry.target, new))
			return 0;
		if (old && ((old->flags & REF_IS_CHECKED_OUT) || tip_kind(name) == CHANGE_TAG ||
			    !git_is_ancestor(repository, old->entry.target, new)))
			continue;
		if (!old && has_name_clash(&known, name))
			continue;
		if (refs_update(repository, name, old ? old->entry.target : "", new, e) < 0)
			return -1;
		report(checkout, tip->entry.path, name, note);
		return 0;
	}
	return fail(e, TOO_MANY_SERIES, SERIES_MAX);
}

/* Returns whether the host's references lack the commit, or -1. */
static int is_new(const struct checkout *checkout, const struct item *tip, struct err *e)
{
	const char *also = tip->flags == TIP_PUSH_STASH ? "--reflog" : "--all";
	scoped_fd list = git_run(&checkout->repository,
				 GIT("rev-list", "-1", tip->entry.target, "--not", "--all", also),
				 e);

	return list < 0 ? -1 : lseek(list, 0, SEEK_END) > 0;
}

/* The user's next `git stash pop` must bring what they have stashed themselves. */
static bool may_push_stash(const struct checkout *checkout, const char *prefix)
{
	scoped_heap char *top = git_read_line(&checkout->repository,
					      GIT("log", "--walk-reflogs", "-1", "--format=-%gs",
						  REFS_STASH, "--"));

	return !top ||
	       (strncmp(top + 1, prefix, strlen(prefix)) == 0 && top[1 + strlen(prefix)] == ':');
}

static int import_stash(const struct checkout *checkout, const struct item *tip,
			const char *message, struct err *e)
{
	scoped_heap char *prefix = own_prefix(checkout->merge);
	scoped_heap char *own_message = xasprintf("%s: %.1000s", prefix, message);
	const struct git_call push = GIT("update-ref", "--create-reflog", "-m", own_message,
					 REFS_STASH, tip->entry.target);
	const int is_missing = is_new(checkout, tip, e);

	if (is_missing <= 0)
		return is_missing;
	if (!may_push_stash(checkout, prefix))
		return save_renamed(checkout, tip, NULL, e);
	if (git_do(&checkout->repository, push, e) < 0)
		return -1;
	report(checkout, tip->entry.path, NULL, NULL);
	return 0;
}

/* Returns whether one transaction has made all the new references. */
static bool create_all(const struct checkout *checkout)
{
	struct git_call call = GIT("update-ref", "--no-deref", "-m", "wick", "--stdin");
	scoped_buffer commands = { 0 };

	for_each_item(tip, &checkout->tips) {
		if (tip->flags == TIP_CREATE)
			buffer_printf(&commands, "create %s %s\n", tip->entry.path,
				      tip->entry.target);
	}
	call.input = &commands;
	return !commands.len || git_do(&checkout->repository, call, &(struct err){ 0 }) == 0;
}

static int import_named(const struct checkout *checkout, struct err *e)
{
	const bool has_created = create_all(checkout);
	size_t count = 0;

	for_each_item(tip, &checkout->tips) {
		const char *name = tip->entry.path, *old = refs_get(&checkout->host, name) ?: "";
		const char *note = refs_is_current(&checkout->guest, name) ? checkout->obstacle :
									     NULL;

		if (tip->flags == TIP_RENAME_GUARDED &&
		    save_renamed(checkout, tip, GUARDED_NOTE, e) < 0)
			return -1;
		if (tip->flags != TIP_CREATE && tip->flags != TIP_FAST_FORWARD &&
		    tip->flags != TIP_RENAME)
			continue;

		const bool is_done = tip->flags == TIP_CREATE && has_created;
		if (!is_done && ++count > SINGLE_UPDATES_MAX)
			return fail(e, "over %d references clash with the host's; delete some",
				    SINGLE_UPDATES_MAX);
		if (is_done ||
		    (tip->flags != TIP_RENAME &&
		     refs_update(&checkout->repository, name, old, tip->entry.target, e) == 0))
			report(checkout, name, NULL, NULL);
		else if (save_renamed(checkout, tip, note, e) < 0)
			return -1;
	}
	return 0;
}

static int import_unnamed(const struct checkout *checkout, struct err *e)
{
	for_each_item(tip, &checkout->tips) {
		const int is_missing = tip->flags == TIP_RENAME_IF_NEW ? is_new(checkout, tip, e) :
									 false;

		if (is_missing < 0 || (is_missing && save_renamed(checkout, tip, NULL, e) < 0))
			return -1;
	}
	for_each_item(stash, &checkout->stash_log) {
		const struct item *tip = index_find(&checkout->tips, stash->entry.path);

		if (tip && tip->flags == TIP_PUSH_STASH &&
		    import_stash(checkout, tip, stash->entry.target, e) < 0)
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

static int write_file_command(const struct checkout *checkout, const char *path, int stream)
{
	const struct file *file = baseline_find(checkout->merge->baseline, path);
	const char *mode = file->guest.mode & S_IXUSR ? "100755" : "100644";
	scoped_buffer command = { 0 };
	struct blob blob;

	errno = ENODATA;
	if (!merge_find_blob(checkout->merge, file, &blob))
		return -1;
	if (!has_content(file->guest)) {
		buffer_printf(&command, "D ");
		append_c_quoted(&command, checkout_git_path(checkout, path));
		return write_all(stream, command.bytes, command.len);
	}
	buffer_printf(&command, "M %s inline ",
		      file->guest.type == ARCHIVE_SYMLINK ? "120000" : mode);
	append_c_quoted(&command, checkout_git_path(checkout, path));
	buffer_printf(&command, "data %" PRIu64 "\n", blob.size);
	if (write_all(stream, command.bytes, command.len) < 0)
		return -1;
	errno = EFBIG; /* hard links could multiply the size */
	if (lseek(stream, 0, SEEK_CUR) + blob.size > checkout->merge->size_max ||
	    lseek(blob.fd, (off_t)blob.offset, SEEK_SET) < 0)
		return -1;
	return archive_copy_sparse(blob.fd, stream, blob.size);
}

static int commit_uncommitted(const struct checkout *checkout, const char *name, struct err *e)
{
	static const char message[] = "What the sandbox has not committed\n";
	const char *parent = refs_head(&checkout->guest);
	struct git_call import = GIT("fast-import", "--quiet", "--force", "--date-format=now");
	scoped_fd stream = import.input_file = store_temporary_file(e);
	scoped_heap char *head = xasprintf("commit %s\ncommitter wick <" GIT_COMMITTER
					   "> now\ndata %zu\n%s%s%s\n",
					   name, strlen(message), message,
					   parent ? "from " : "deleteall", parent ?: "");

	if (stream < 0)
		return -1;
	if (write_all(stream, head, strlen(head)) < 0)
		return fail_errno(e, "write to the store");
	for_each_item(item, &checkout->uncommitted) {
		if (write_file_command(checkout, item->entry.path, stream) < 0)
			return fail_errno(e, "commit the sandbox's %s", item->entry.path);
	}
	return git_do(&checkout->repository, import, e);
}

/* Only a commit that Wick has made is replaced. */
static bool may_replace(const struct checkout *checkout, const struct item *ref)
{
	scoped_heap char *committer = git_read_line(
		&checkout->repository, GIT("log", "-1", "--format=%ce", ref->entry.target, "--"));

	return !(ref->flags & REF_IS_CHECKED_OUT) && committer &&
	       strcmp(committer, GIT_COMMITTER) == 0;
}

/* The guest's uncommitted edits to files that are not synced are one commit on top of its HEAD. */
static int update_uncommitted(const struct checkout *checkout, struct err *e)
{
	for (int series = 1; series <= SERIES_MAX; series++) {
		scoped_heap char *name = name_in_series(checkout->merge, series, UNCOMMITTED);
		const struct item *old = index_find(&checkout->host.all, name);

		if (old ? !may_replace(checkout, old) : has_name_clash(&checkout->host, name))
			continue;
		if (!index_count(&checkout->uncommitted) && !old)
			return 0;
		if (!index_count(&checkout->uncommitted))
			return refs_update(&checkout->repository, name, old->entry.target, "", e);
		if (commit_uncommitted(checkout, name, e) < 0)
			return -1;
		if (checkout->has_new_uncommitted)
			report(checkout, UNCOMMITTED, name, NULL);
		return 0;
	}
	return fail(e, TOO_MANY_SERIES, SERIES_MAX);
}

int checkouts_import(struct merge *merge, struct err *e)
{
	for_each_checkout(checkout, merge) {
		if (quarantine_import(checkout, e) < 0 || import_named(checkout, e) < 0 ||
		    import_unnamed(checkout, e) < 0 ||
		    (index_count(&checkout->uncommitted) && update_uncommitted(checkout, e) < 0))
			return wrap(e, "take the sandbox's commits");
	}
	return 0;
}

/* What the commits have deleted is no longer an edit that could be restored. */
static void forget_deletions(const struct checkout *checkout)
{
	for_each_item(item, &checkout->difference) {
		struct file *file = baseline_find(checkout->merge->baseline, item->entry.path);

		if (file && !DIFFERENCE_NEW_MODE(item) && file->written.type == ABSENT)
			file->is_written = false;
	}
}

/* If the user has used Git since the plan, the next merge takes the files out again. */
static int advance(const struct checkout *checkout, struct journal *journal, struct err *e)
{
	const struct item *tip = index_find(&checkout->tips, checkout->guest.current);
	const char *name = tip->entry.path, *old = refs_head(&checkout->host) ?: "";
	scoped_heap char *move = xasprintf("%s %s %s", name, old, tip->entry.target);
	scoped_refs now = { 0 };

	if (journal_add_marker(journal, JOURNAL_MOVE, checkout->path, move) < 0 ||
	    journal_sync(journal) < 0)
		return fail_errno(e, "write to the journal");
	if (refs_read_host(&now, &checkout->repository, e) < 0)
		return -1;
	if (!refs_is_current(&now, name) || !objects_match(refs_head(&now), old) ||
	    refs_move_checkout(&checkout->repository, name, old, tip->entry.target, e) < 0) {
		checkout->merge->needs_retry = true;
		return save_renamed(checkout, tip, "you have used Git meanwhile", e);
	}
	forget_deletions(checkout);
	report(checkout, name, NULL, NULL);
	return 0;
}

int checkouts_finish(struct merge *merge, struct journal *journal, struct err *e)
{
	for_each_checkout(checkout, merge) {
		const bool has_none_left = checkout->is_uncommitted_stale &&
					   !index_count(&checkout->uncommitted);

		if ((checkout->host_advances && advance(checkout, journal, e) < 0) ||
		    (has_none_left && update_uncommitted(checkout, e) < 0))
			return wrap(e, "take the sandbox's commits");
	}
	checkouts_mark_seen(merge);
	return 0;
}
