#include "sandbox/stored_workspace.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/baseline.h"
#include "sandbox/store.h"
#include "sandbox/tenure.h"

#define REVIEW "review" /* a parcel, and its sync's number */
#define UNDONE "undone"
#define CHECK_PATIENCE_NS (600 * NS_PER_S)

const char *stored_workspace_path(const struct record *record)
{
	return text_or_null_at(json_object_get(record->json, "workspace"), "path");
}

static int save_base(const struct workspace *workspace, const struct record *record, struct err *e)
{
	return baseline_save(record->folder, RECORD_WORKSPACE, &workspace->sent,
			     workspace->sync_number, e);
}

int stored_workspace_attach(const struct workspace *workspace, struct record *record, struct err *e)
{
	return save_base(workspace, record, e);
}

int stored_workspace_open(struct workspace *workspace, const struct record *record, struct err *e)
{
	scoped_heap char *job = xasprintf("workspace of %jx", (uintmax_t)record->identity);

	if (!stored_workspace_path(record))
		return fail(e,
			    "sandbox '%s' has no workspace that comes back; give --workspace to "
			    "'wick create'",
			    record->id);
	workspace->turn = store_await_turn(job, e);
	if (workspace->turn < 0 ||
	    workspace_reopen(workspace, json_object_get(record->json, "workspace"), e) < 0)
		return -1;
	if (baseline_load(record->folder, RECORD_WORKSPACE, &workspace->sent,
			  &workspace->sync_number, e) < 0)
		return advise(e, "use 'wick cp'");
	return 0;
}

/* Also after a failure, since some of the changes are then on the host. */
static int end_merge(const struct workspace *workspace, const struct record *record, int result,
		     struct err *e)
{
	struct err ignored, *cause = result < 0 ? &ignored : e;

	/* What the baseline has is never sent again, so the files must reach the disk first. */
	if (syncfs(workspace->folder) < 0)
		return fail_errno(cause, "sync %s", workspace->path);
	if (save_base(workspace, record, cause) < 0 || result < 0)
		return -1;
	unlinkat(record->folder, REVIEW, 0);
	return 0;
}

int stored_workspace_sync(struct workspace *workspace, struct record *record,
			  const struct homecoming *how, struct err *e)
{
	return end_merge(workspace, record, workspace_return(workspace, record, how, e), e);
}

static ssize_t count_changes(struct workspace *workspace, const struct record *record, int parcel,
			     struct err *e)
{
	const struct merge_request request = workspace_request(workspace, record, parcel);

	return preview_parcel(&request, NULL, NULL, e);
}

ssize_t stored_workspace_fetch(struct workspace *workspace, struct record *record,
			       const struct homecoming *how, struct err *e)
{
	const uint64_t number = store_random();
	scoped_fd parcel = workspace_fetch_changes(workspace, record, how, number, e);
	const ssize_t count = parcel < 0 ? -1 : count_changes(workspace, record, parcel, e);

	if (count == 0)
		unlinkat(record->folder, REVIEW, 0);
	if (count <= 0)
		return count;

	const off_t size = lseek(parcel, 0, SEEK_END);
	scoped_fd copy = openat(record->folder, REVIEW ".part",
				O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (copy < 0 || lseek(parcel, 0, SEEK_SET) < 0 ||
	    parcel_copy(parcel, copy, size, NULL) < 0 ||
	    write_all(copy, &number, sizeof(number)) < 0 || fsync(copy) < 0 ||
	    renameat(record->folder, REVIEW ".part", record->folder, REVIEW) < 0)
		return fail_errno(e, "keep the changes in the store");
	return count;
}

bool stored_workspace_awaits_review(const struct record *record)
{
	return record_has(record, REVIEW);
}

int stored_workspace_open_review(const struct record *record, struct err *e)
{
	const int fd = openat(record->folder, REVIEW, O_RDONLY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return fail(e,
			    "no changes of sandbox '%s' wait; fetch them with 'wick sync --review'",
			    record->id);
	return fd < 0 ? fail_errno(e, "open the changes in the store") : fd;
}

int stored_workspace_apply(struct workspace *workspace, const struct record *record,
			   struct change_listener listener, struct err *e)
{
	scoped_fd parcel = stored_workspace_open_review(record, e);
	uint64_t number;

	if (parcel < 0)
		return -1;
	if (pread_all(parcel, &number, sizeof(number),
		      lseek(parcel, 0, SEEK_END) - (off_t)sizeof(number)) < 0)
		return fail_errno(e, "read the changes in the store");
	return end_merge(workspace, record,
			 workspace_merge(workspace, record, parcel, number, listener, e), e);
}

void stored_workspace_note_undo(const struct record *record)
{
	record_mark(record, UNDONE);
}

static int check_returned(struct record *record, struct err *e)
{
	const struct homecoming how = { -1, CHECK_PATIENCE_NS, .lets_run = true };
	scoped_workspace workspace = WORKSPACE_INIT;
	const int state = keeper_find_state(record, e);

	if (state < 0 || state == SANDBOX_SNAPSHOT)
		return state < 0 ? -1 : 0;
	if (stored_workspace_awaits_review(record))
		return fail(e, "its changes wait for review; run 'wick apply %s'", record->id);
	if (record_has(record, UNDONE))
		return fail(e,
			    "'wick undo' may have taken its work out of the folder; see 'wick cp'");
	if (state != SANDBOX_RUNNING)
		return fail(e, "it does not run, and may have changes; run 'wick resume %s' first",
			    record->id);

	scoped_fd parcel = stored_workspace_open(&workspace, record, e) ?:
				   workspace_fetch_changes(&workspace, record, &how, store_random(),
							   e);
	const ssize_t count = parcel < 0 ? -1 : count_changes(&workspace, record, parcel, e);
	return count > 0 ? fail(e, "%zd of its changes have not come back; run 'wick sync %s'",
				count, record->id) :
			   (int)count;
}

int stored_workspace_check_returned(struct record *record, struct err *e)
{
	if (record_has(record, RECORD_UNRETURNED))
		return fail(
			e,
			"remove sandbox '%s': its changes have not come back; resume it and run "
			"'wick cp --as-workspace %s:" AGENT_WORKSPACE " FOLDER', or give --force",
			record->id, record->id);
	if (!stored_workspace_path(record) || check_returned(record, e) == 0)
		return 0;

	const struct err cause = *e;
	return fail(e, "remove sandbox '%s': %s, or give --force", record->id, cause.text);
}
