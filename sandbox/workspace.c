#include "sandbox/workspace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "sandbox/git_return.h"
#include "sandbox/journal.h"
#include "sandbox/reserve.h"
#include "sandbox/store.h"
#include "sandbox/transfer.h"

#define READ_ONLY ":ro"
#define SYNC_ROOM (16 * MiB) /* for the changes, the undo journal and the baseline */
#define EXCLUDES_MAX 256
#define JOURNAL_LIFE_S (30 * 24 * 3600)

void workspace_close(struct workspace *workspace)
{
	fd_drop(&workspace->folder);
	index_free(&workspace->sent);
	fd_drop(&workspace->turn);
	fd_drop(&workspace->head_start.folder);
	free(workspace->path);
	free(workspace->excludes);
}

static int open_folder(struct workspace *workspace, const char *path, struct err *e)
{
	workspace->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (workspace->folder < 0)
		return fail_errno(e, "open the workspace '%s'", path);

	scoped_heap char *own = path_through(workspace->folder, ".");
	workspace->path = realpath(own, NULL) ?: xstrdup(path);
	return 0;
}

int workspace_open(struct workspace *workspace, const char *text, char *const *excludes,
		   struct err *e)
{
	scoped_heap char *given = xstrdup(text);
	char *colon = strrchr(given, ':');
	struct buffer lines = { 0 };

	for (size_t i = 0; excludes && excludes[i]; i++) {
		if (i == EXCLUDES_MAX || !*excludes[i] || strlen(excludes[i]) >= KiB ||
		    strchr(excludes[i], '\n')) {
			buffer_free(&lines);
			return fail(e,
				    "--exclude '%.200s' is invalid; give up to %d patterns, each "
				    "one line of under 1 KiB",
				    excludes[i], EXCLUDES_MAX);
		}
		buffer_printf(&lines, "%s\n", excludes[i]);
	}
	buffer_append_u8(&lines, '\0');
	workspace->excludes = (char *)lines.bytes;
	workspace->is_read_only = colon && strcmp(colon, READ_ONLY) == 0;
	if (workspace->is_read_only)
		*colon = '\0';
	if (open_folder(workspace, given, e) < 0)
		return -1;
	if (!workspace->is_read_only && !workspace->is_left_alone &&
	    faccessat(workspace->folder, ".", W_OK, 0) < 0) {
		(void)fail_errno(e, "write to the workspace '%s'", given);
		return advise(e, "add '" READ_ONLY "' to bring nothing back");
	}
	return 0;
}

json_t *workspace_describe(const struct workspace *workspace, struct err *e)
{
	json_t *json = json_pack("{ss ss}", "path", workspace->path, "excludes",
				 workspace->excludes);

	if (!json)
		(void)fail(e, "the workspace's path or an --exclude is not UTF-8, which stored "
			      "settings must be");
	return json;
}

int workspace_reopen(struct workspace *workspace, json_t *description, struct err *e)
{
	workspace->excludes = xstrdup(text_at(description, "excludes"));
	if (open_folder(workspace, text_at(description, "path"), e) < 0)
		return -1;
	/* Another sandbox, whose workspace holds this one, may have planted it. */
	if (strcmp(workspace->path, text_at(description, "path")) != 0)
		return fail(e,
			    "the workspace %s now leads through a link; put the folder back, or "
			    "use 'wick cp'",
			    text_at(description, "path"));
	return 0;
}

struct merge_request workspace_request(struct workspace *workspace, const struct record *record,
				       int parcel)
{
	lseek(parcel, 0, SEEK_SET);
	return (struct merge_request){ workspace->folder, parcel, transfer_size_max(record),
				       &workspace->sent, .excludes = workspace->excludes };
}

/* What each change to the folder needs. */
struct writing {
	int turn, journals;
	char suffix[sizeof(".wick-01234567")], name[DRAFT_NAME_SIZE];
};

static void writing_end(struct writing *writing)
{
	fd_drop(&writing->journals);
	fd_drop(&writing->turn);
}
#define scoped_writing scoped(writing_end) struct writing

/* Runs on one folder take turns, so that each sees the others' changes as the host's. */
static int writing_begin(struct writing *writing, const struct workspace *workspace, struct err *e)
{
	(void)snprintf(writing->suffix, sizeof(writing->suffix), ".wick-%08" PRIx32,
		       (uint32_t)store_random());
	draft_name(writing->name, parcel_hash(workspace->path));
	writing->turn = store_await_turn(workspace->path, e);
	writing->journals = writing->turn < 0 ? -1 : store_open(STORE_JOURNALS, e);
	return writing->journals < 0 ? -1 : 0;
}

static void sweep_journals(int journals)
{
	scoped_listing *listing = listing_open(journals, ".");
	struct stat st;

	for (const char *name; (name = listing_next(listing));) {
		if (fstatat(journals, name, &st, 0) == 0 &&
		    st.st_mtime + JOURNAL_LIFE_S < time(NULL))
			unlinkat(journals, name, 0);
	}
}

int workspace_merge(struct workspace *workspace, const struct record *record, int parcel,
		    uint64_t number, struct change_listener listener, struct err *e)
{
	struct merge_request request = workspace_request(workspace, record, parcel);
	scoped_writing writing = { 0 };

	if (writing_begin(&writing, workspace, e) < 0)
		return -1;
	sweep_journals(writing.journals);

	scoped_journal journal = JOURNAL_INIT(writing.journals, writing.name);
	request.suffix = writing.suffix;
	request.listener = listener;
	request.journal = &journal;
	request.settle = git_return;
	request.path = workspace->path;
	request.sandbox_id = record->id;

	const int result = merge_parcel(&request, e);
	if (result == 0 && journal.fd >= 0)
		journal_finish(writing.journals, writing.name);
	/* No sync's stamps fit a merge that was done in part, so the guest then sends all. */
	workspace->sync_number = result < 0 ? store_random() : number;
	return result;
}

int workspace_undo(const struct workspace *workspace, struct change_listener listener,
		   struct err *e)
{
	scoped_tree host = merge_tree(workspace->folder);
	scoped_writing writing = { 0 };

	if (writing_begin(&writing, workspace, e) < 0)
		return -1;
	if (faccessat(writing.journals, writing.name, F_OK, 0) < 0)
		return fail(e,
			    "there is no write-back to %s to undo; run this in the workspace's own "
			    "folder",
			    workspace->path);
	if (journal_undo(writing.journals, writing.name, &host, writing.suffix, listener, e) < 0)
		return wrap(e, "undo the last write-back to %s", workspace->path);
	return 0;
}

int workspace_fetch_changes(const struct workspace *workspace, struct record *record,
			    const struct homecoming *how, uint64_t number, struct err *e)
{
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record));
	scoped_heap char *from = xasprintf("%" PRIx64, workspace->sync_number),
			 *to = xasprintf("%" PRIx64, number);
	const struct chore pack = {
		.arguments = (char *[]){ how->lets_run ? CHORE_SYNC_WORKSPACE :
							 CHORE_CLOSE_WORKSPACE,
					 size_max, from, to, workspace->excludes, NULL },
		.signal_fd = how->signal_fd,
		.timeout_ns = how->timeout_ns,
		.fails_if_writes_wait = how->lets_run,
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
	};

	/* The guest syncs its disk afterwards. */
	if (how->lets_run && reserve_is_reached()) {
		reserve_draw(SYNC_ROOM);
		(void)!keeper_ask(record, KEEPER_ALLOW_SYNC, -1, e);
	}
	return transfer_fetch(record, pack, e);
}

int workspace_return(struct workspace *workspace, struct record *record,
		     const struct homecoming *how, struct err *e)
{
	const uint64_t number = store_random();
	scoped_fd parcel = workspace_fetch_changes(workspace, record, how, number, e);

	if (parcel < 0 || workspace_merge(workspace, record, parcel, number, how->listener, e) < 0)
		return wrap(e, "bring the changes back to %s", workspace->path);
	return 0;
}

int workspace_export(struct workspace *workspace, struct record *record,
		     const struct homecoming *how, int folder, struct err *e)
{
	scoped_fd parcel = workspace_fetch_changes(workspace, record, how, store_random(), e);
	struct merge_request request = workspace_request(workspace, record, parcel);

	request.folder = folder;
	request.is_elsewhere = true;
	request.suffix = ".wick"; /* for names that the folder's file system cannot tell apart */
	request.listener = how->listener;
	if (parcel < 0 || merge_parcel(&request, e) < 0)
		return wrap(e, "bring out the changes to %s", workspace->path);
	return 0;
}

bool workspace_keep_sandbox(struct sandbox *sandbox, struct err *e)
{
	const char *id = sandbox->record.id;
	const bool is_stored = json_object_get(sandbox->record.json, "workspace");
	struct err other;

	if (sandbox_keep(sandbox, &other) < 0) {
		(void)advise(e, "nor could the disk be kept: %s", other.text);
		return false;
	}
	if (!is_stored)
		record_mark(&sandbox->record, RECORD_UNRETURNED);
	if (sandbox_pause(sandbox, &other) < 0) /* it must not run on without limits */
		(void)!keeper_ask(&sandbox->record, KEEPER_STOP, -1, &other);
	text_sanitize(e->text, strlen(e->text));
	dprintf(STDERR_FILENO, "wick: %s\n", e->text);
	(void)fail(e,
		   "the sandbox's disk is kept; get the changes with: wick resume %s && "
		   "wick cp --as-workspace %s:" AGENT_WORKSPACE " recovered-%s && wick rm%s %s",
		   id, id, id, is_stored ? " --force" : "", id);
	return true;
}

int workspace_fetch(struct record *record, const char *guest_path, const char *host_path,
		    struct change_listener listener, struct err *e)
{
	scoped_workspace workspace = WORKSPACE_INIT;
	scoped_fd parcel = transfer_pack(record, guest_path, host_path, -1, e);

	/* One that exists may be a link that a sandbox has planted, or hold a repository. */
	if (parcel >= 0 && mkdir(host_path, 0777) < 0) {
		(void)fail_errno(e, "create %s", host_path);
		return e->errnum == EEXIST ? advise(e, "name a new folder") : -1;
	}
	if (parcel < 0 || open_folder(&workspace, host_path, e) < 0 ||
	    workspace_merge(&workspace, record, parcel, 0, listener, e) < 0)
		return wrap(e, "copy %s:%s to %s", record->id, guest_path, host_path);
	if (strcmp(guest_path, AGENT_WORKSPACE) == 0)
		unlinkat(record->folder, RECORD_UNRETURNED, 0);
	return 0;
}
