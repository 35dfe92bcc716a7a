#include "sandbox/workspace.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/transfer.h"

#define READ_ONLY ":ro"

void workspace_close(struct workspace *workspace)
{
	fd_drop(&workspace->folder);
	index_free(&workspace->sent);
	free(workspace->path);
}

int workspace_open(struct workspace *workspace, const char *text, struct err *e)
{
	const char *colon = strrchr(text, ':');

	workspace->is_read_only = colon && strcmp(colon, READ_ONLY) == 0;

	scoped_heap char *given =
		xasprintf("%.*s",
			  (int)(workspace->is_read_only ? (size_t)(colon - text) : strlen(text)),
			  text);
	workspace->folder = open(given, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (workspace->folder < 0)
		return fail_errno(e, "open the workspace '%s'", given);
	workspace->path = realpath(given, NULL) ?: xstrdup(given);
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
	scoped_fd parcel = store_nameless_file(e);
	const struct chore unpack = {
		.arguments = (char *[]){ CHORE_OPEN_WORKSPACE, NULL },
		.user = user,
		.input = parcel,
		.output = -1,
		.signal_fd = -1,
		.event = "copy-in",
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
	};

	if (parcel < 0 || parcel_pack(workspace->folder, ".", parcel, &options, e) < 0 ||
	    lseek(parcel, 0, SEEK_SET) < 0 || visit_chore(record, &unpack, e) < 0)
		return wrap(e, "send the workspace %s", workspace->path);
	index_sort(&workspace->sent);
	return 0;
}

int workspace_return(struct workspace *workspace, struct record *record,
		     const struct homecoming *how, struct err *e)
{
	scoped_heap char *size_max = xasprintf("%" PRIu64, transfer_size_max(record));
	scoped_heap char *suffix = xasprintf(".wick-%08" PRIx32, (uint32_t)store_random());
	const struct chore pack = {
		.arguments = (char *[]){ CHORE_CLOSE_WORKSPACE, size_max, NULL },
		.signal_fd = how->signal_fd,
		.timeout_ns = how->timeout_ns,
		.event = "copy-out",
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
	};
	scoped_fd parcel = transfer_fetch(record, pack, e);
	const struct merge_request request = { workspace->folder, parcel,
					       &workspace->sent,  suffix,
					       how->on_change,	  how->context };

	/* Runs on one folder take turns, so that each sees the others' changes as the host's. */
	scoped_fd turn = parcel < 0 ? -1 : store_await_turn(workspace->path, e);
	if (turn < 0 || merge_parcel(&request, e) < 0)
		return wrap(e, "bring the changes back to %s", workspace->path);
	return 0;
}
