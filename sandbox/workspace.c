#include "sandbox/workspace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "sandbox/store.h"
#include "sandbox/transfer.h"

#define READ_ONLY ":ro"

void workspace_close(struct workspace *workspace)
{
	fd_drop(&workspace->folder);
	index_free(&workspace->sent);
	free(workspace->path);
}

static int open_folder(struct workspace *workspace, const char *path, struct err *e)
{
	workspace->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (workspace->folder < 0)
		return fail_errno(e, "open the workspace '%s'", path);
	workspace->path = realpath(path, NULL) ?: xstrdup(path);
	return 0;
}

int workspace_open(struct workspace *workspace, const char *text, struct err *e)
{
	scoped_heap char *given = xstrdup(text);
	char *colon = strrchr(given, ':');

	workspace->is_read_only = colon && strcmp(colon, READ_ONLY) == 0;
	if (workspace->is_read_only)
		*colon = '\0';
	if (open_folder(workspace, given, e) < 0)
		return -1;
	if (!workspace->is_read_only && faccessat(workspace->folder, ".", W_OK, 0) < 0) {
		(void)fail_errno(e, "write to the workspace '%s'", given);
		return advise(e, "add '" READ_ONLY "' to bring nothing back");
	}
	return 0;
}

int workspace_send(struct workspace *workspace, struct record *record, const char *user,
		   struct err *e)
{
	const struct pack_options options = { transfer_size_max(record),
					      .on_entry = merge_note_sent,
					      .context = &workspace->sent };
	const struct chore unpack = {
		.arguments = (char *[]){ CHORE_OPEN_WORKSPACE, NULL },
		.user = user,
		.signal_fd = -1,
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
	};

	index_free(&workspace->sent);
	workspace->sync_number = 0;
	if (transfer_send(record, workspace->folder, ".", &options, unpack, e) < 0)
		return wrap(e, "send the workspace %s", workspace->path);
	index_sort(&workspace->sent);
	return 0;
}

static int merge(struct workspace *workspace, const struct record *record, int parcel,
		 struct change_listener listener, struct err *e)
{
	scoped_heap char *suffix = xasprintf(".wick-%08" PRIx32, (uint32_t)store_random());
	const struct merge_request request = { workspace->folder, parcel, transfer_size_max(record),
					       &workspace->sent,  suffix, listener };
	/* Runs on one folder take turns, so that each sees the others' changes as the host's. */
	scoped_fd turn = store_await_turn(workspace->path, e);

	return turn < 0 ? -1 : merge_parcel(&request, e);
}

int workspace_return(struct workspace *workspace, struct record *record,
		     const struct homecoming *how, struct err *e)
{
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record));
	const uint64_t number = store_random();
	scoped_heap char *from = xasprintf("%" PRIx64, workspace->sync_number),
			 *to = xasprintf("%" PRIx64, number);
	const struct chore pack = {
		.arguments = (char *[]){ how->lets_run ? CHORE_SYNC_WORKSPACE :
							 CHORE_CLOSE_WORKSPACE,
					 size_max, from, to, NULL },
		.signal_fd = how->signal_fd,
		.timeout_ns = how->timeout_ns,
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
	};
	scoped_fd parcel = transfer_fetch(record, pack, e);

	if (parcel < 0 || merge(workspace, record, parcel, how->listener, e) < 0)
		return wrap(e, "bring the changes back to %s", workspace->path);
	workspace->sync_number = number;
	return 0;
}

bool workspace_keep_sandbox(struct sandbox *sandbox, struct err *e)
{
	const char *id = sandbox->record.id;
	struct err other;

	if (sandbox_keep(sandbox, &other) < 0) {
		(void)advise(e, "nor could the disk be kept: %s", other.text);
		return false;
	}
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
	    merge(&workspace, record, parcel, listener, e) < 0)
		return wrap(e, "copy %s:%s to %s", record->id, guest_path, host_path);
	return 0;
}
