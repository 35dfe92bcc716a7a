#include "sandbox/workspace/review.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "sandbox/store.h"

#define CHECK_TIMEOUT_NS (600 * NS_PER_S)

const char *stored_workspace_path(const struct record *record)
{
	return text_or_null_at(json_object_get(record->json, "workspace"), "path");
}

int stored_workspace_open(struct workspace *workspace, const struct record *record, struct err *e)
{
	scoped_heap char *job = xasprintf("workspace of %jx", (uintmax_t)record->identity);

	if (!stored_workspace_path(record))
		return fail(e,
			    "sandbox '%s' has no workspace that comes back; give --workspace to "
			    "'wick create'",
			    record->id);
	workspace->lock = store_lock(job, e);
	if (workspace->lock < 0 ||
	    workspace_reopen(workspace, json_object_get(record->json, "workspace"), e) < 0)
		return -1;
	workspace->suffix = (uint32_t)record->identity;
	if (!record_has_flag(record, RECORD_WORKSPACE) &&
	    record_has_flag(record, RECORD_UNSYNCED_WORKSPACE))
		return fail(
			e,
			"the disk of sandbox '%s' may lack files that it was sent, which a sync "
			"would delete; use 'wick cp --as-workspace %s:" AGENT_WORKSPACE " FOLDER'",
			record->id, record->id);
	return 0;
}

/* An archive that waits is of no use once the baseline has moved on. */
static void drop_review(const struct record *record)
{
	unlinkat(record->dir, RECORD_REVIEW, 0);
}

static int check_running(struct record *record, struct err *e)
{
	const int state = keeper_find_state(record, e);

	if (state == SANDBOX_RUNNING || state < 0)
		return state < 0 ? -1 : 0;
	return keeper_explain_state(record, state, e);
}

int stored_workspace_sync(struct workspace *workspace, struct record *record,
			  const struct sync_options *how, struct err *e)
{
	if (check_running(record, e) < 0)
		return -1;
	drop_review(record);
	if (workspace_sync(workspace, record, how, e) < 0)
		return -1;
	unlinkat(record->dir, RECORD_UNRETURNED, 0);
	return 0;
}

ssize_t stored_workspace_fetch(struct workspace *workspace, struct record *record,
			       const struct sync_options *how, struct err *e)
{
	const uint64_t number = store_random();
	scoped_fd archive = -1;

	if (check_running(record, e) < 0)
		return -1;
	drop_review(record);
	if (how->lets_run && workspace_send_changes(workspace, record, how, e) < 0)
		return -1;

	const ssize_t count = workspace_count_changes(workspace, record, how, number, &archive, e);
	if (count <= 0)
		return count;

	const off_t size = lseek(archive, 0, SEEK_END);
	scoped_fd copy = openat(record->dir, RECORD_REVIEW ".part",
				O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (copy < 0 || lseek(archive, 0, SEEK_SET) < 0 ||
	    archive_copy_sparse(archive, copy, size) < 0 ||
	    write_all(copy, &number, sizeof(number)) < 0 || fsync(copy) < 0 ||
	    renameat(record->dir, RECORD_REVIEW ".part", record->dir, RECORD_REVIEW) < 0)
		return fail_errno(e, "keep the changes in the store");
	return count;
}

bool stored_workspace_awaits_review(const struct record *record)
{
	return record_has_flag(record, RECORD_REVIEW);
}

static int open_review(const struct record *record, struct err *e)
{
	const int fd = openat(record->dir, RECORD_REVIEW, O_RDONLY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return fail(e,
			    "no changes of sandbox '%s' wait; fetch them with 'wick sync --review'",
			    record->id);
	return fd < 0 ? fail_errno(e, "open the changes in the store") : fd;
}

int stored_workspace_preview(struct workspace *workspace, const struct record *record,
			     preview_fn *show, void *context, struct err *e)
{
	scoped_fd archive = open_review(record, e);
	scoped_merge merge = workspace_merge(workspace, record, archive);

	merge.is_stored_archive = true;
	if (archive < 0 || workspace_load(workspace, record, e) < 0 || merge_open(&merge, e) < 0)
		return -1;
	return preview_merge(&merge, show, context, e) < 0 ? -1 : 0;
}

int stored_workspace_apply(struct workspace *workspace, const struct record *record,
			   const struct write_options *options, struct err *e)
{
	scoped_fd archive = open_review(record, e);
	uint64_t number;

	if (archive < 0)
		return -1;
	if (pread_all(archive, &number, sizeof(number),
		      lseek(archive, 0, SEEK_END) - (off_t)sizeof(number)) < 0)
		return fail_errno(e, "read the changes in the store");
	if (workspace_apply(workspace, record, archive, number, options, e) < 0)
		return -1;
	if (!options->wants) {
		drop_review(record);
		unlinkat(record->dir, RECORD_UNRETURNED, 0);
	}
	return 0;
}

void stored_workspace_note_undo(const struct record *record)
{
	record_set_flag(record, RECORD_UNDONE);
}

static int check_returned(struct record *record, struct err *e)
{
	const struct sync_options how = { .signal_fd = -1,
					  .timeout_ns = CHECK_TIMEOUT_NS,
					  .lets_run = true };
	scoped_workspace workspace = WORKSPACE_INIT;
	const int state = keeper_find_state(record, e);

	if (state < 0 || state == SANDBOX_SNAPSHOT)
		return state < 0 ? -1 : 0;
	if (stored_workspace_awaits_review(record))
		return fail(e, "its changes wait for review; run 'wick apply %s'", record->id);
	if (record_has_flag(record, RECORD_UNDONE))
		return fail(e,
			    "'wick undo' may have taken its work out of the folder; see 'wick cp'");
	if (state != SANDBOX_RUNNING)
		return fail(e,
			    "it does not run, so its changes may not have come back; run 'wick "
			    "resume %s' first",
			    record->id);

	scoped_fd archive = -1;
	const ssize_t count = stored_workspace_open(&workspace, record, e) < 0 ?
				      -1 :
				      workspace_count_changes(&workspace, record, &how,
							      store_random(), &archive, e);
	return count > 0 ? fail(e, "%zd of its changes have not come back; run 'wick sync %s'",
				count, record->id) :
			   (int)count;
}

static bool can_sync(const struct record *record)
{
	return stored_workspace_path(record) && record_has_flag(record, RECORD_WORKSPACE);
}

int stored_workspace_check_returned(struct record *record, struct err *e)
{
	if (record_has_flag(record, RECORD_UNRETURNED) && !can_sync(record))
		return fail(
			e,
			"remove sandbox '%s': its changes have not come back; resume it and run "
			"'wick cp --as-workspace %s:" AGENT_WORKSPACE " FOLDER', or give --force",
			record->id, record->id);
	if (!stored_workspace_path(record) || record_has_flag(record, RECORD_RECOVERED) ||
	    check_returned(record, e) == 0)
		return 0;

	const struct err cause = *e;
	return fail(e, "remove sandbox '%s': %s, or give --force", record->id, cause.text);
}

bool stored_workspace_keep_sandbox(struct sandbox *sandbox, struct err *e)
{
	const char *id = sandbox->record.id;
	struct err other;

	if (sandbox_keep(sandbox, &other) < 0) {
		(void)advise(e, "nor could the disk be kept: %s", other.text);
		return false;
	}
	record_set_flag(&sandbox->record, RECORD_UNRETURNED);
	if (sandbox_pause(sandbox, &other) < 0) /* it must not run on without limits */
		(void)!keeper_ask(&sandbox->record, KEEPER_STOP, -1, &other);
	text_sanitize(e->text, strlen(e->text));
	dprintf(STDERR_FILENO, "wick: %s\n", e->text);
	(void)fail(e,
		   "the sandbox's disk is kept; get the changes with: wick resume %s && "
		   "wick cp --as-workspace %s:" AGENT_WORKSPACE " recovered-%s && wick rm %s",
		   id, id, id, id);
	return true;
}
