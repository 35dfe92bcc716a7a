#include "sandbox/workspace/unsaved_work.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/exec/copy_files.h"
#include "sandbox/store.h"
#include "sandbox/workspace/baseline.h"
#include "sandbox/workspace/git/command.h"

#define TIMEOUT_NS (60 * NS_PER_S)
#define ARCHIVE_MAX (256 * MiB) /* with more than this, something has surely changed */

bool unreturned_may_exist(const struct record *record)
{
	return json_object_get(record->json, "workspace") ||
	       record_has_flag(record, RECORD_UNRETURNED);
}

void unreturned_note_synced(const struct record *record)
{
	if (!json_object_get(record->json, RECORD_IS_UNSYNCED))
		(void)renameat(record->dir, RECORD_UNSYNCED_WORKSPACE, record->dir,
			       RECORD_WORKSPACE);
}

static int fetch(const struct record *record, int monitor, uint64_t sync_number, struct err *e)
{
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record->size));
	scoped_heap char *from = xasprintf("%" PRIx64, sync_number),
			 *to = xasprintf("%" PRIx64, store_random());
	char *excludes = (char *)text_at(json_object_get(record->json, "workspace"), "excludes");
	scoped_fd archive = store_temporary_file(e);
	const struct builtin builtin = {
		.argv = (char *[]){ BUILTIN_SYNC_WORKSPACE, size_max, from, to, excludes, NULL },
		.input = -1,
		.output = archive,
		.signal_fd = -1,
		.fails_if_writes_wait = true,
		.timeout_ns = TIMEOUT_NS,
		.output_max = ARCHIVE_MAX,
		.keeper = &(struct keeper_exec){ .monitor = monitor },
	};

	if (archive < 0 || builtin_run(record, &builtin, e) < 0)
		return -1;
	lseek(archive, 0, SEEK_SET);
	return fd_take(&archive);
}

/* `git status` writes the index. */
static bool has_changes(const struct baseline *baseline)
{
	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		if (!versions_match(file->guest, file->seen) &&
		    strcmp(git_dir_end(file->path) ?: "", "/index") != 0)
			return true;
	}
	return false;
}

bool unreturned_exist(const struct record *record, int monitor)
{
	const char *name = record_has_flag(record, RECORD_WORKSPACE) ? RECORD_WORKSPACE :
								       RECORD_UNSYNCED_WORKSPACE;
	scoped_baseline baseline = { 0 };
	scoped_index arrived = { 0 };
	struct err ignored;

	if (record_has_flag(record, RECORD_REVIEW) || record_has_flag(record, RECORD_UNDONE) ||
	    baseline_load(&baseline, record->dir, name, &ignored) < 0)
		return true;

	scoped_fd archive = fetch(record, monitor, baseline.sync_number, &ignored);
	if (archive < 0 ||
	    index_read(&arrived, archive, transfer_size_max(record->size), &ignored) < 0)
		return true;
	baseline_take_arrived(&baseline, &arrived);
	return has_changes(&baseline);
}
