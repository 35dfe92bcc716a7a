#include "guest/agent/builtin.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/fd.h"
#include "base/unix_socket.h"
#include "guest/agent/builtins/ca_trust_store.h"
#include "guest/agent/builtins/dir_watcher.h"
#include "guest/agent/builtins/files.h"
#include "guest/agent/builtins/pending_timers.h"
#include "guest/agent/builtins/stats.h"
#include "guest/agent/builtins/workspace.h"
#include "guest/agent/builtins/workspace_overlay.h"
#include "guest/agent/clone_refresh.h"
#include "guest/agent/job.h"
#include "proto/archive/archive.h"

static int do_nothing(char **arguments, const struct user *user, struct err *e)
{
	return 0;
}

static int do_sync(char **arguments, const struct user *user, struct err *e)
{
	sync();
	return 0;
}

static int new_machine_id(char **arguments, const struct user *user, struct err *e)
{
	identity_renew_machine_id();
	return 0;
}

static int list_jobs(char **arguments, const struct user *user, struct err *e)
{
	return jobs_list(e);
}

/* The input's end is not passed on, so that the server can take a hang-up for an interruption. */
static int dial(char **arguments, const struct user *user, struct err *e)
{
	static char piece[64 * KiB];
	scoped_fd server = unix_connect(arguments[0], e);
	struct pollfd fds[] = { { server, POLLIN }, { STDIN_FILENO, POLLIN } };

	if (server < 0 || fcntl(server, F_SETFL, 0) < 0)
		return -1;
	while (fds[0].fd >= 0 && poll(fds, ARRAY_SIZE(fds), -1) > 0) {
		struct pollfd *from = &fds[!fds[0].revents];
		const ssize_t got = read(from->fd, piece, sizeof(piece));

		if (got <= 0 || write_all(from == fds ? STDOUT_FILENO : server, piece, got) < 0)
			from->fd = -1;
	}
	return 0;
}

static int trust(char **arguments, const struct user *user, struct err *e)
{
	const int result = trust_install(STDIN_FILENO, e);

	sync(); /* or each clone would write it out */
	return result;
}

static int pack(char **arguments, const struct user *user, struct err *e)
{
	const struct pack_options options = { .size_max = strtoull(arguments[1], NULL, 10) };

	return archive_pack(AT_FDCWD, arguments[0], STDOUT_FILENO, &options, e);
}

static int unpack(char **arguments, const struct user *user, struct err *e)
{
	return archive_unpack(STDIN_FILENO, arguments[0], arguments[1],
			      &(struct unpack_options){ .uid = user->uid, .gid = user->gid }, e);
}

static const struct {
	const char *name;
	size_t argc;
	builtin_fn *run;
} builtins[] = {
	{ BUILTIN_NOTHING, 0, do_nothing },
	{ BUILTIN_NEW_MACHINE_ID, 0, new_machine_id },
	{ BUILTIN_SYNC, 0, do_sync },
	{ BUILTIN_TRUST, 0, trust },
	{ BUILTIN_PACK, 2, pack },
	{ BUILTIN_UNPACK, 2, unpack },
	{ BUILTIN_OPEN_WORKSPACE, 0, workspace_open },
	{ BUILTIN_ADD_TO_LOWER, 0, stock_add },
	{ BUILTIN_ERASE_FROM_LOWER, 0, stock_remove },
	{ BUILTIN_MOUNT_WORKSPACE, 0, workspace_mount },
	{ BUILTIN_SYNC_WORKSPACE, 4, workspace_sync },
	{ BUILTIN_CLOSE_WORKSPACE, 4, workspace_close },
	{ BUILTIN_UPDATE_WORKSPACE, 1, workspace_update },
	{ BUILTIN_JOBS, 0, list_jobs },
	{ BUILTIN_STATS, 0, stats_read },
	{ BUILTIN_TIMERS, 0, timers_check },
	{ BUILTIN_DIAL, 1, dial },
	{ BUILTIN_STAT, 1, files_stat },
	{ BUILTIN_LIST, 2, files_list },
	{ BUILTIN_MAKE_DIR, 1, files_make_dir },
	{ BUILTIN_MOVE, 2, files_move },
	{ BUILTIN_REMOVE, 1, files_remove },
	{ BUILTIN_READ, 3, files_read },
	{ BUILTIN_WRITE, 2, files_write },
	{ BUILTIN_WATCH, 2, watcher_stream },
	{ BUILTIN_START_WATCHER, 3, watcher_start },
	{ BUILTIN_TAKE_EVENTS, 1, watcher_take },
	{ BUILTIN_STOP_WATCHER, 1, watcher_stop },
};

int builtin_do(char **arguments, const struct user *user, struct err *e)
{
	size_t count = 0;

	while (arguments[1 + count])
		count++;
	for (size_t i = 0; i < ARRAY_SIZE(builtins); i++) {
		if (strcmp(arguments[0], builtins[i].name) == 0 && count == builtins[i].argc)
			return builtins[i].run(arguments + 1, user, e);
	}
	return fail(e, "this sandbox's agent cannot do '%s'; make a new sandbox", arguments[0]);
}
