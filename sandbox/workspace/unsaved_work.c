#include "sandbox/workspace/unsaved_work.h"

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/keeper/client.h"
#include "sandbox/workspace/git/repository.h"
#include "sandbox/workspace/handle.h"

#define KEEPER_TIMEOUT_NS (60 * NS_PER_S)
#define REMOVAL_TIMEOUT_NS (600 * NS_PER_S)

bool unsaved_work_may_exist(const struct record *record)
{
	return record_workspace(record) || record_has_flag(record, RECORD_UNSAVED_WORK);
}

void unsaved_work_on_disk_synced(const struct record *record)
{
	if (!json_object_get(record->json, RECORD_IS_UNSYNCED))
		(void)renameat(record->dir, RECORD_UNSYNCED_WORKSPACE, record->dir,
			       RECORD_WORKSPACE);
}

/* A keeper does not look at the host's folder, so it only compares the guest with the baseline. */
bool unsaved_work_exists(const struct record *record, const struct keeper_exec *keeper)
{
	scoped_workspace *workspace = workspace_new();
	scoped_index received = { 0 };
	struct err ignored;

	workspace->record = record_copy(record);
	workspace->options = (struct sync_options){ .signal_fd = -1,
						    .timeout_ns = KEEPER_TIMEOUT_NS };
	workspace->keeper = keeper;
	workspace->excludes = xstrdup(text_at(record_workspace(record), "excludes"));
	if (record_has_flag(record, RECORD_REVIEW) || record_has_flag(record, RECORD_UNDONE) ||
	    workspace_load(workspace, &ignored) < 0)
		return true;

	scoped_fd archive = sync_fetch(workspace, store_random(), &ignored);
	if (archive < 0 ||
	    index_read(&received, archive, record->size.disk_mib * MiB, &ignored) < 0)
		return true;
	baseline_set_guest_versions(&workspace->baseline, &received);
	/* Git's index does not count, since even `git status` writes it. */
	for_each_file(file, &workspace->baseline) {
		if (!versions_match(file->guest, file->seen) &&
		    strcmp(git_dir_end(file->path) ?: "", "/index") != 0)
			return true;
	}
	return false;
}

static int check_synced(struct sandbox *sandbox, const struct record *record, struct err *e)
{
	const int state = sandbox_state(sandbox, e);

	if (state < 0 || state == SANDBOX_SNAPSHOT)
		return state < 0 ? -1 : 0;
	if (record_has_flag(record, RECORD_REVIEW))
		return fail(e, "its changes wait for review; run 'wick apply %s'", record->id);
	if (record_has_flag(record, RECORD_UNDONE))
		return fail(e,
			    "'wick undo' may have taken its work out of the folder; see 'wick cp'");
	if (state != SANDBOX_RUNNING)
		return fail(e,
			    "it does not run, so its changes may not have come back; run 'wick "
			    "resume %s' first",
			    record->id);

	scoped_workspace *workspace = workspace_reopen(sandbox, e);
	scoped_fd archive = -1;
	if (!workspace)
		return -1;
	workspace->options.timeout_ns = REMOVAL_TIMEOUT_NS;

	const ssize_t count = sync_count_changes(workspace, store_random(), &archive, e);
	if (count <= 0)
		return (int)count;
	return fail(e, "%zd of its changes have not come back; run 'wick sync %s'", count,
		    record->id);
}

int workspace_check_removal(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	const bool has_dir = text_or_null_at(record_workspace(&record), "path");
	struct err cause;

	if (record_has_flag(&record, RECORD_UNSAVED_WORK) &&
	    !(has_dir && record_has_flag(&record, RECORD_WORKSPACE)))
		return fail(
			e,
			"remove sandbox '%s': its changes have not come back; resume it and run "
			"'wick cp --as-workspace %s:" AGENT_WORKSPACE " FOLDER', or give --force",
			record.id, record.id);
	if (!has_dir || record_has_flag(&record, RECORD_RECOVERED) ||
	    check_synced(sandbox, &record, &cause) == 0)
		return 0;
	return fail(e, "remove sandbox '%s': %s, or give --force", record.id, cause.text);
}

bool workspace_rescue(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	struct err other;

	if (sandbox_keep(sandbox, &other) < 0) {
		(void)advise(e, "nor could the disk be kept: %s", other.text);
		return false;
	}
	record_set_flag(&record, RECORD_UNSAVED_WORK);
	if (sandbox_pause(sandbox, &other) < 0) /* it must not run on without limits */
		(void)!keeper_ask(&record, KEEPER_STOP, -1, &other);
	(void)fail(e,
		   "the sandbox's disk is kept; get the changes with: wick resume %s && "
		   "wick cp --as-workspace %s:" AGENT_WORKSPACE " recovered-%s && wick rm %s",
		   record.id, record.id, record.id, record.id);
	return true;
}
