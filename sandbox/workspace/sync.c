#include "sandbox/workspace/sync.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "sandbox/exec/copy_files.h"
#include "sandbox/store.h"
#include "sandbox/store/disk_reserve.h"
#include "sandbox/workspace/send_changes.h"

#define SYNC_ROOM (16 * MiB) /* for the changes, the journal and the baseline */
#define ROUNDS_MAX 4

int workspace_sync_disk(struct record *record, const struct sync_options *how, struct err *e)
{
	const struct builtin sync = { .argv = (char *[]){ BUILTIN_SYNC, NULL },
				      .input = -1,
				      .output = -1,
				      .signal_fd = how->signal_fd,
				      .timeout_ns = how->timeout_ns };

	return builtin_run(record, &sync, e);
}

int workspace_fetch(struct workspace *workspace, struct record *record,
		    const struct sync_options *how, uint64_t number, struct err *e)
{
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record->size));
	scoped_heap char *from = xasprintf("%" PRIx64, workspace->baseline.sync_number),
			 *to = xasprintf("%" PRIx64, number);
	const struct builtin pack = {
		.argv = (char *[]){ how->lets_run ? BUILTIN_SYNC_WORKSPACE :
						    BUILTIN_CLOSE_WORKSPACE,
				    size_max, from, to, workspace->excludes, NULL },
		.signal_fd = how->signal_fd,
		.timeout_ns = how->timeout_ns,
		.fails_if_writes_wait = how->lets_run,
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
		.features = &workspace->agent_features,
	};

	/* The guest syncs its disk afterwards. */
	if (how->lets_run && reserve_is_reached()) {
		reserve_release_spare(SYNC_ROOM);
		(void)!keeper_ask(record, KEEPER_ALLOW_SYNC, -1, e);
	}
	return transfer_fetch(record, pack, e);
}

/* One fetch, and the merge of what it has brought. */
struct round {
	struct workspace *workspace;
	struct record *record;
	const struct sync_options *how;
	uint64_t number;
	int archive, lock;
	struct merge merge;
};

static void round_close(struct round *round)
{
	merge_close(&round->merge);
	round->merge = (struct merge){ 0 };
	fd_drop(&round->archive);
	fd_drop(&round->lock);
}
#define scoped_round scoped(round_close) struct round
#define ROUND_INIT(workspace, record, how, number) { workspace, record, how, number, -1, -1 }

/* Syncs with one folder take turns, so that each sees the others' changes as the host's. */
static int open_merge(struct round *round, bool is_stored_archive, struct err *e)
{
	round->lock = store_lock(round->workspace->path, e);
	round->merge = workspace_merge(round->workspace, round->record, round->archive);
	round->merge.is_last = round->how && !round->how->lets_run;
	round->merge.is_stored_archive = is_stored_archive;
	return round->lock < 0 ? -1 : merge_open(&round->merge, e);
}

static int round_open(struct round *round, struct err *e)
{
	struct workspace *workspace = round->workspace;

	for (int tries = 1;; tries++) {
		if (workspace_load(workspace, round->record, e) < 0)
			return -1;
		/* A guest that does not know the number sends all. */
		if (tries > 1)
			workspace->baseline.sync_number = store_random();
		round->archive = workspace_fetch(workspace, round->record, round->how,
						 round->number, e);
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
	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		if (!versions_match(file->guest, file->seen))
			return true;
	}
	return false;
}

static int write_round(struct round *round, const struct write_options *options, struct err *e)
{
	struct workspace *workspace = round->workspace;
	const bool needs_sync = has_new_changes(&workspace->baseline);
	const size_t count = changes_count(options->changes);
	int result = write_back(&round->merge, options, e);
	struct err ignored, *cause = result < 0 ? &ignored : e;

	/* What the baseline has is never sent again, so the files must reach the disk first. */
	if ((needs_sync || changes_count(options->changes) > count) &&
	    !(round->merge.is_last && result == 0) && syncfs(workspace->dir) < 0)
		return fail_errno(cause, "sync %s", workspace->path);
	fd_drop(&round->lock);
	/* No sync's stamps fit a merge that was done in part, so the guest then sends all. */
	workspace->baseline.sync_number = result < 0 ? store_random() : round->number;
	if (result < 0 && !options->wants)
		(void)!workspace_save(workspace, round->record, &ignored);
	return result;
}

/* Returns an enum update_result. */
static int send_and_save(struct round *round, struct err *e)
{
	struct err ignored;

	fd_drop(&round->lock);

	const int result = update_guest(round->workspace, round->record, &round->merge, round->how,
					e);
	if (result < 0)
		(void)wrap(e, "send the changes in %s", round->workspace->path);
	return workspace_save(round->workspace, round->record, result < 0 ? &ignored : e) < 0 ?
		       -1 :
		       result;
}

static int sync_once(struct workspace *workspace, struct record *record,
		     const struct sync_options *how, bool writes, struct err *e)
{
	scoped_round round = ROUND_INIT(workspace, record, how, store_random());

	if (round_open(&round, e) < 0 || write_back_settled(&round.merge, how->changes, e) < 0 ||
	    (writes &&
	     write_round(&round, &(struct write_options){ .changes = how->changes }, e) < 0))
		return wrap(e,
			    writes ? "bring the changes back to %s" : "compare the sandbox with %s",
			    workspace->path);
	if (round.merge.needs_another)
		return workspace_save(workspace, record, e) < 0 ? -1 : UPDATE_OVERTAKEN;
	return how->lets_run ? send_and_save(&round, e) : UPDATE_NOT_NEEDED;
}

static int sync_until_steady(struct workspace *workspace, struct record *record,
			     const struct sync_options *how, bool writes, struct err *e)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		const int result = sync_once(workspace, record, how, writes, e);

		if (result != UPDATE_OVERTAKEN)
			return result;
	}
	return fail(e, "send the changes in %s: Git has been in use throughout; sync again",
		    workspace->path);
}

int workspace_sync(struct workspace *workspace, struct record *record,
		   const struct sync_options *how, struct err *e)
{
	return sync_until_steady(workspace, record, how, !workspace->is_read_only, e) < 0 ? -1 : 0;
}

int workspace_send_changes(struct workspace *workspace, struct record *record,
			   const struct sync_options *how, struct err *e)
{
	const int result = sync_until_steady(workspace, record, how, false, e);

	return result < 0 ? -1 : result == UPDATE_DONE;
}

ssize_t workspace_count_changes(struct workspace *workspace, struct record *record,
				const struct sync_options *how, uint64_t number, int *archive,
				struct err *e)
{
	scoped_round round = ROUND_INIT(workspace, record, how, number);
	const ssize_t count = round_open(&round, e) < 0 ?
				      -1 :
				      preview_merge(&round.merge, NULL, NULL, e);

	*archive = fd_take(&round.archive);
	return count;
}

/* The rest of the archive still waits, and is from the old baseline. */
static int save_part(struct workspace *workspace, const struct record *record,
		     const struct write_options *options, struct err *e)
{
	scoped_baseline applied = workspace->baseline;

	workspace->baseline = (struct baseline){ 0 };
	if (baseline_load(&workspace->baseline, record->dir, RECORD_WORKSPACE, e) < 0)
		return -1;
	for (struct file *file = baseline_at(&applied, 1); file < baseline_end(&applied); file++) {
		if (!file->is_gits && !file->is_apart && !file->is_put_off &&
		    options->wants(options->context, file))
			baseline_put(&workspace->baseline, file);
	}
	return workspace_save(workspace, record, e);
}

int workspace_apply(struct workspace *workspace, const struct record *record, int archive,
		    uint64_t number, const struct write_options *options, struct err *e)
{
	scoped_round round = ROUND_INIT(workspace, (struct record *)record, NULL, number);

	round.archive = fcntl(archive, F_DUPFD_CLOEXEC, 0);
	if (workspace_load(workspace, record, e) < 0 || open_merge(&round, true, e) < 0 ||
	    write_back_settled(&round.merge, options->changes, e) < 0 ||
	    write_round(&round, options, e) < 0)
		return wrap(e, "bring the changes back to %s", workspace->path);
	return options->wants ? save_part(workspace, record, options, e) :
				workspace_save(workspace, record, e);
}

static int write_elsewhere(struct workspace *workspace, const struct record *record, int archive,
			   int dir, struct changes *changes, struct err *e)
{
	scoped_heap char *own = path_at_fd(dir, "."), *path = realpath(own, NULL);
	scoped_merge merge = workspace_merge(workspace, record, archive);

	if (!path)
		return fail_errno(e, "find the folder");
	merge.dir = dir;
	merge.root = path;
	merge.is_for_copy = merge.is_last = true;
	if (merge_open(&merge, e) < 0)
		return -1;
	return write_back(&merge, &(struct write_options){ .changes = changes }, e);
}

int workspace_export(struct workspace *workspace, struct record *record,
		     const struct sync_options *how, int dir, struct err *e)
{
	scoped_fd archive = workspace_fetch(workspace, record, how, store_random(), e);

	if (archive < 0 || write_elsewhere(workspace, record, archive, dir, how->changes, e) < 0)
		return wrap(e, "bring out the changes to %s", workspace->path);
	return 0;
}

int workspace_copy_out(struct record *record, const char *guest_path, const char *host_path,
		       struct changes *changes, struct err *e)
{
	scoped_workspace workspace = WORKSPACE_INIT;
	scoped_fd archive = transfer_pack(record, guest_path, host_path, -1, e);

	/* One that exists may be a link that a sandbox has planted, or hold a repository. */
	if (archive >= 0 && mkdir(host_path, 0777) < 0) {
		(void)fail_errno(e, "create %s", host_path);
		return e->errnum == EEXIST ? advise(e, "name a new folder") : -1;
	}
	if (archive < 0 || workspace_open_dir(&workspace, host_path, e) < 0 ||
	    write_elsewhere(&workspace, record, archive, workspace.dir, changes, e) < 0)
		return wrap(e, "copy %s:%s to %s", record->id, guest_path, host_path);
	if (strcmp(guest_path, AGENT_WORKSPACE) == 0)
		(void)renameat(record->dir, RECORD_UNRETURNED, record->dir, RECORD_RECOVERED);
	return 0;
}
