#include "sandbox/stored_workspace.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/store.h"
#include "sandbox/tenure.h"

#define MAGIC "WICKWORK"
#define FORMAT_VERSION 1
#define REVIEW "review" /* a parcel, and its sync's number */
#define UNDONE "undone"
#define CHECK_PATIENCE_NS (600 * NS_PER_S)

struct header {
	char magic[8];
	uint64_t version, sync_number;
};

/* Followed by the path, and a NUL. */
struct stored_item {
	uint32_t type, mode;
	uint64_t hash, stamp;
};

#define BASE_MAX (PARCEL_NAMES_MAX + PARCEL_ENTRIES_MAX * (sizeof(struct stored_item) + 1) + KiB)

const char *stored_workspace_path(const struct record *record)
{
	return text_or_null_at(json_object_get(record->json, "workspace"), "path");
}

static int save_base(const struct workspace *workspace, const struct record *record, struct err *e)
{
	const struct header header = { MAGIC, FORMAT_VERSION, workspace->sync_number };
	scoped_buffer file = { 0 };

	buffer_append(&file, &header, sizeof(header));
	for (size_t i = 0; i < index_count(&workspace->sent); i++) {
		const struct item *item = index_at(&workspace->sent, i);
		const struct stored_item stored = { item->entry.header.type,
						    item->entry.header.mode, item->hash,
						    item->stamp };

		buffer_append(&file, &stored, sizeof(stored));
		buffer_append(&file, item->entry.path, strlen(item->entry.path) + 1);
	}
	if (file_replace(record->folder, RECORD_WORKSPACE, file.bytes, file.len, ON_DISK) < 0)
		return fail_errno(e, "write the workspace's list of files to the store");
	return 0;
}

static int load_base(struct workspace *workspace, const struct record *record, struct err *e)
{
	scoped_buffer file = { 0 };
	struct header header;
	struct stored_item stored;

	if (file_read_at(record->folder, RECORD_WORKSPACE, BASE_MAX, &file) < 0)
		return fail_errno(e, "read the workspace's list of files");

	struct message rest = { .bytes = file.bytes, .len = file.len };
	if (!message_take(&rest, &header, sizeof(header)) ||
	    memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 ||
	    header.version != FORMAT_VERSION)
		return fail(e, "the workspace's list of files is damaged, or from a later release; "
			       "use 'wick cp'");
	workspace->sync_number = header.sync_number;
	for (const char *path;
	     message_take(&rest, &stored, sizeof(stored)) && (path = message_take_text(&rest));) {
		struct item *item = index_add(
			&workspace->sent,
			&(struct parcel_entry){ { stored.type, .mode = stored.mode }, path, "" });

		item->hash = stored.hash;
		item->stamp = stored.stamp;
	}
	return 0;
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
	return load_base(workspace, record, e);
}

/* Also after a failure, since some of the changes are then on the host. */
static int end_merge(const struct workspace *workspace, const struct record *record, int result,
		     struct err *e)
{
	if (save_base(workspace, record, result < 0 ? &(struct err){ 0 } : e) < 0 || result < 0)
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
	return faccessat(record->folder, REVIEW, F_OK, 0) == 0;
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
	mknodat(record->folder, UNDONE, S_IFREG | 0600, 0);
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
	if (faccessat(record->folder, UNDONE, F_OK, 0) == 0)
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
	if (!stored_workspace_path(record) || check_returned(record, e) == 0)
		return 0;

	const struct err cause = *e;
	return fail(e, "remove sandbox '%s': %s, or give --force", record->id, cause.text);
}
