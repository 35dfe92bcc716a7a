/* Runs a sync: fetches the guest's changes, merges them, writes them back, and sends the host's. */
#include <fcntl.h>
#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/keeper/client.h"
#include "sandbox/store/disk_reserve.h"
#include "sandbox/workspace/handle.h"

#define SYNC_SPACE (16 * MiB) /* for the changes, the journal and the baseline */
#define ROUNDS_MAX 4

int sync_guest_disk(struct workspace *workspace, struct err *e)
{
	const struct builtin sync = { .argv = (char *[]){ BUILTIN_SYNC, NULL },
				      .input = -1,
				      .output = -1,
				      .signal_fd = workspace->options.signal_fd,
				      .timeout_ns = workspace->options.timeout_ns };

	return builtin_run(&workspace->record, &sync, e);
}

int sync_fetch(struct workspace *workspace, uint64_t number, struct err *e)
{
	const struct record *record = &workspace->record;
	const bool is_last = workspace->use == WORKSPACE_RUN;
	scoped_heap char *size_max = xasprintf("%" PRIu64, record->size.disk_mib * MiB);
	scoped_heap char *from = xasprintf("%" PRIx64, workspace->baseline.sync_number);
	scoped_heap char *to = xasprintf("%" PRIx64, number);
	char *name = is_last ? BUILTIN_CLOSE_WORKSPACE : BUILTIN_SYNC_WORKSPACE;
	const struct builtin pack = {
		.argv = (char *[]){ name, size_max, from, to, workspace->excludes, NULL },
		.signal_fd = workspace->options.signal_fd,
		.timeout_ns = workspace->options.timeout_ns,
		.fails_if_writes_wait = !is_last,
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
		.features = &workspace->agent_features,
		.keeper = workspace->keeper,
	};

	/* A guest that runs on syncs its disk afterwards. */
	if (!is_last && !workspace->keeper && reserve_is_reached()) {
		reserve_release_spare(SYNC_SPACE);
		(void)!keeper_ask(record, KEEPER_ALLOW_SYNC, -1, e);
	}
	return fetch_archive(record, pack, e);
}

/* One fetch, and the merge of what it has brought. */
struct round {
	struct workspace *workspace;
	uint64_t number;
	const struct index *only; /* as in struct merge */
	int archive, lock;
	struct merge merge;
};

static struct round round_new(struct workspace *workspace, uint64_t number)
{
	return (struct round){
		.workspace = workspace, .number = number, .archive = -1, .lock = -1
	};
}

static void round_close(struct round *round)
{
	merge_close(&round->merge);
	round->merge = (struct merge){ 0 };
	fd_drop(&round->archive);
	fd_drop(&round->lock);
}
#define scoped_round scoped(round_close) struct round

/* Syncs with one folder take its lock, so that each sees the others' changes as the host's. */
static int open_merge(struct round *round, bool is_stored_archive, struct err *e)
{
	round->lock = store_lock(round->workspace->path, e);
	if (round->lock < 0)
		return -1;
	round->merge = workspace_merge(round->workspace, round->archive);
	round->merge.only = round->only;
	round->merge.is_stored_archive = is_stored_archive;
	return merge_open(&round->merge, e);
}

static int fetch_and_merge(struct round *round, struct err *e)
{
	struct workspace *workspace = round->workspace;

	for (int tries = 1;; tries++) {
		if (workspace_load(workspace, e) < 0)
			return -1;
		/* A guest that does not know the number sends all. */
		if (tries > 1)
			workspace->baseline.sync_number = store_random();
		round->archive = sync_fetch(workspace, round->number, e);
		if (round->archive < 0)
			return -1;
		if (open_merge(round, false, e) == 0)
			return 0;
		if (e->code != ERR_CORRUPT || tries == 2)
			return -1;
		round_close(round);
	}
}

static bool has_new_changes(const struct baseline *baseline)
{
	for_each_file(file, baseline) {
		if (!versions_match(file->guest, file->seen))
			return true;
	}
	return false;
}

static int write_round(struct round *round, struct err *e)
{
	struct workspace *workspace = round->workspace;
	struct merge *merge = &round->merge;
	const bool needs_sync = has_new_changes(merge->baseline);
	const size_t count = changes_count(merge->changes);
	const int result = write_back(merge, e);
	struct err ignored;

	/* What the baseline has is never sent again, so the files must reach the disk first. */
	if ((needs_sync || changes_count(merge->changes) > count) &&
	    !(merge->is_last && result == 0) && syncfs(workspace->dir) < 0)
		return fail_errno(result < 0 ? &ignored : e, "sync %s", workspace->path);
	fd_drop(&round->lock);
	/* No sync's number fits a merge that was done in part, so the guest then sends all. */
	workspace->baseline.sync_number = result < 0 ? store_random() : round->number;
	if (result < 0 && !merge->only)
		(void)!workspace_save(workspace, &ignored);
	return result;
}

static enum send_result sync_once(struct workspace *workspace, bool writes, struct err *e)
{
	scoped_round round = round_new(workspace, store_random());
	enum send_result result = SEND_RETRY;
	struct err ignored;

	if (fetch_and_merge(&round, e) < 0 || write_back_resolved(&round.merge, e) < 0 ||
	    (writes && write_round(&round, e) < 0))
		return wrap(e,
			    writes ? "bring the changes back to %s" : "compare the sandbox with %s",
			    workspace->path);
	if (!round.merge.needs_retry) {
		if (round.merge.is_last)
			return SEND_DONE;
		fd_drop(&round.lock);
		result = send_changes(workspace, &round.merge, e);
	}
	if (result == SEND_FAILED) {
		(void)!workspace_save(workspace, &ignored);
		return wrap(e, "send the changes in %s", workspace->path);
	}
	return workspace_save(workspace, e) < 0 ? SEND_FAILED : result;
}

int sync_exchange(struct workspace *workspace, bool writes, struct err *e)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		const enum send_result result = sync_once(workspace, writes, e);

		if (result != SEND_RETRY)
			return result;
	}
	return fail(e, "send the changes in %s: Git has been in use throughout; sync again",
		    workspace->path);
}

int sync_drop_review(struct workspace *workspace, struct err *e)
{
	const int state = keeper_find_state(&workspace->record, e);

	if (state < 0)
		return -1;
	if (state != SANDBOX_RUNNING)
		return keeper_explain_state(&workspace->record, state, e);
	unlinkat(workspace->record.dir, RECORD_REVIEW, 0);
	return 0;
}

int workspace_sync(struct workspace *workspace, struct sandbox *sandbox,
		   const struct sync_options *options, struct err *e)
{
	const bool is_kept = workspace->use == WORKSPACE_KEPT;

	workspace_attach(workspace, sandbox, options);
	if (is_kept && sync_drop_review(workspace, e) < 0)
		return -1;
	if (sync_exchange(workspace, !workspace->is_read_only, e) < 0)
		return -1;
	if (is_kept)
		unlinkat(workspace->record.dir, RECORD_UNSAVED_WORK, 0);
	return 0;
}

ssize_t sync_count_changes(struct workspace *workspace, uint64_t number, int *archive,
			   struct err *e)
{
	scoped_round round = round_new(workspace, number);

	if (fetch_and_merge(&round, e) < 0)
		return -1;

	const ssize_t count = preview_merge(&round.merge, NULL, NULL, e);
	*archive = fd_take(&round.archive);
	return count;
}

/* The rest of the archive stays stored, and goes with the old baseline. */
static int save_selected(struct workspace *workspace, const struct merge *merge, struct err *e)
{
	scoped_baseline applied = workspace->baseline;

	workspace->baseline = (struct baseline){ 0 };
	if (baseline_load(&workspace->baseline, workspace->record.dir, RECORD_WORKSPACE, e) < 0)
		return -1;
	for_each_file_but_root(file, &applied) {
		if (!file->is_git_data && !file->is_diverged && !file->is_deferred &&
		    merge_selects(merge, file))
			baseline_put(&workspace->baseline, file);
	}
	return workspace_save(workspace, e);
}

int sync_apply(struct workspace *workspace, int archive, uint64_t number, const struct index *only,
	       struct err *e)
{
	scoped_round round = round_new(workspace, number);

	round.only = only;
	round.archive = fcntl(archive, F_DUPFD_CLOEXEC, 0);
	if (workspace_load(workspace, e) < 0 || open_merge(&round, true, e) < 0 ||
	    write_back_resolved(&round.merge, e) < 0 || write_round(&round, e) < 0)
		return wrap(e, "bring the changes back to %s", workspace->path);
	return only ? save_selected(workspace, &round.merge, e) : workspace_save(workspace, e);
}
