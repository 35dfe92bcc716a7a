#include "guest/agent/builtin.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/fd.h"
#include "base/net/unix_socket.h"
#include "guest/agent/clone_refresh.h"
#include "proto/archive/archive.h"

int builtin_reply(const void *bytes, size_t len, struct err *e)
{
	return write_all(STDOUT_FILENO, bytes, len) < 0 ? fail_errno(e, "reply") : 0;
}

int builtin_reply_record(const void *fixed, size_t len, const void *strings, size_t strings_len,
			 struct err *e)
{
	const struct message_header header = { .type = AGENT_RECORD, .len = len + strings_len };
	scoped_buffer record = { 0 };

	buffer_append(&record, &header, sizeof(header));
	buffer_append(&record, fixed, len);
	buffer_append(&record, strings, strings_len);
	return builtin_reply(record.bytes, record.len, e);
}

static int do_nothing(char **argv, const struct user *user, struct err *e)
{
	return 0;
}

static int do_sync(char **argv, const struct user *user, struct err *e)
{
	sync();
	return 0;
}

static int new_machine_id(char **argv, const struct user *user, struct err *e)
{
	clone_renew_machine_id();
	return 0;
}

/* The input's end is not forwarded, so the server can take a hang-up as an interrupt. */
static int connect_socket(char **argv, const struct user *user, struct err *e)
{
	static char chunk[64 * KiB];
	scoped_fd server = unix_connect(argv[0], e);
	struct pollfd fds[] = { { server, POLLIN }, { STDIN_FILENO, POLLIN } };

	if (server < 0 || fcntl(server, F_SETFL, 0) < 0)
		return -1;
	while (fds[0].fd >= 0 && poll(fds, ARRAY_SIZE(fds), -1) > 0) {
		struct pollfd *from = &fds[!fds[0].revents];
		const ssize_t got = read(from->fd, chunk, sizeof(chunk));

		if (got <= 0 || write_all(from == fds ? STDOUT_FILENO : server, chunk, got) < 0)
			from->fd = -1;
	}
	return 0;
}

static int pack(char **argv, const struct user *user, struct err *e)
{
	const struct pack_options options = { .size_max = strtoull(argv[1], NULL, 10) };

	return archive_pack(AT_FDCWD, argv[0], STDOUT_FILENO, &options, e);
}

static int unpack(char **argv, const struct user *user, struct err *e)
{
	return archive_unpack(STDIN_FILENO, argv[0], argv[1],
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
	{ BUILTIN_TRUST, 0, trust_store_install },
	{ BUILTIN_PACK, 2, pack },
	{ BUILTIN_UNPACK, 2, unpack },
	{ BUILTIN_OPEN_WORKSPACE, 0, workspace_open },
	{ BUILTIN_ADD_TO_LOWER, 0, overlay_add_to_lower },
	{ BUILTIN_ERASE_FROM_LOWER, 0, overlay_erase_from_lower },
	{ BUILTIN_MOUNT_WORKSPACE, 0, workspace_mount },
	{ BUILTIN_SYNC_WORKSPACE, 4, workspace_sync },
	{ BUILTIN_CLOSE_WORKSPACE, 4, workspace_close },
	{ BUILTIN_UPDATE_WORKSPACE, 1, workspace_update },
	{ BUILTIN_JOBS, 0, jobs_list },
	{ BUILTIN_STATS, 0, stats_read },
	{ BUILTIN_TIMERS, 0, timers_check },
	{ BUILTIN_DIAL, 1, connect_socket },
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

int builtin_do(char **argv, const struct user *user, struct err *e)
{
	size_t count = 0;

	while (argv[1 + count])
		count++;
	for (size_t i = 0; i < ARRAY_SIZE(builtins); i++) {
		if (strcmp(argv[0], builtins[i].name) == 0 && count == builtins[i].argc)
			return builtins[i].run(argv + 1, user, e);
	}
	return fail(e, "this sandbox's agent cannot do '%s'; make a new sandbox", argv[0]);
}
