#include "sandbox/keeper/client.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/net/unix_socket.h"
#include "sandbox/network/config.h"
#include "sandbox/store/disk_reserve.h"
#include "sandbox/store/installed_programs.h"
#include "sandbox/store/lifetime.h"

int keeper_lock(const struct record *record, struct err *e)
{
	scoped_heap char *name = xasprintf("sandbox %jx", (uintmax_t)record->identity);

	/* Every change of state writes something. */
	reserve_release_spare(RESERVE_SMALL_NEED);
	return store_lock(name, e);
}

int keeper_lock_when_idle(const struct record *record, struct err *e)
{
	scoped_fd lock = keeper_lock(record, e);

	if (lock < 0 || keeper_ask(record, KEEPER_NOTHING, -1, e) < 0)
		return -1;
	return fd_take(&lock);
}

int keeper_listen(const struct record *record, const char *name, struct err *e)
{
	scoped_heap char *path = path_at_fd(record->dir, name);

	unlink(path);

	const int fd = unix_listen(path, e);
	return fd < 0 ? wrap(e, "create a socket in the store") : fd;
}

int keeper_connect(const struct record *record, struct err *e)
{
	scoped_heap char *path = path_at_fd(record->dir, KEEPER_CONTROL);
	const int fd = unix_connect(path, e);

	if (fd >= 0)
		return fd;
	if (e->errnum == ENOENT || e->errnum == ECONNREFUSED)
		e->errnum = ESRCH;
	return wrap(e, "reach the keeper of sandbox '%s'", record->id);
}

/* Returns 0 if there is no reply. The text is left in @e in any case. */
static int receive_reply(int fd, struct err *e)
{
	char reply[1 + sizeof(e->text)] = "";
	size_t len = 0;

	for (ssize_t got = 1; got > 0; len += got > 0 ? got : 0) {
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN }, 1, -1));
		got = read(fd, reply + len, sizeof(reply) - 1 - len);
	}
	err_set(e, reply[0] == KEEPER_CANNOT_RESTORE ? ERR_CORRUPT : ERR_OTHER, 0, "%s", reply + 1);
	if (!len)
		return 0;
	return reply[0] == KEEPER_DONE ? 1 : -1;
}

int keeper_start(const struct record *record, const char *mode, struct err *e)
{
	scoped_fd env = -1;
	int ends[2];

	if (network_proxy_env(json_object_get(record->json, "network"), &env, e) < 0)
		return -1;

	scoped_fd listener = keeper_listen(record, KEEPER_CONTROL, e);
	if (listener < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(e, "start wick-keeper");

	scoped_fd ours = ends[0];
	const int fds[] = { -1, -1, -1, record->dir, listener, ends[1], env };
	const pid_t pid = installed_spawn((char *[]){ "wick-keeper", (char *)mode, NULL }, fds,
					  ARRAY_SIZE(fds), SPAWN_DETACHED, e);
	fd_drop(&ends[1]);
	fd_drop(&listener);
	if (pid < 0)
		return -1;

	const int result = receive_reply(ours, e);
	if (result <= 0 || keeper_detaches(mode))
		child_wait(pid);
	if (!result)
		return fail(e, "its keeper ended without a word; see whether it was killed");
	return result < 0 ? -1 : e->text[0] != '\0';
}

int keeper_ask(const struct record *record, enum keeper_request request, int file, struct err *e)
{
	scoped_fd fd = keeper_connect(record, e);

	if (fd < 0)
		return e->errnum == ESRCH ? 0 : -1;
	if (unix_send(fd, &(char){ request }, 1, &file, file >= 0) < 0)
		return errno == EPIPE || errno == ECONNRESET ? 0 : fail_errno(e, "ask its keeper");
	return receive_reply(fd, e);
}

int keeper_require(struct record *record, enum keeper_request request, int file, struct err *e)
{
	const int asked = keeper_ask(record, request, file, e);

	if (asked)
		return asked < 0 ? -1 : 0;

	const int state = keeper_find_state(record, e);
	if (state < 0)
		return -1;
	return keeper_explain_state(record, state, e);
}

const char *sandbox_state_name(enum sandbox_state state)
{
	static const char *const names[] = { "running", "paused", "stopped", "snapshot",
					     "removed" };

	return names[state];
}

/* The description says "running" only after the socket listens, and "paused" before it closes. */
int keeper_find_state(struct record *record, struct err *e)
{
	for (int attempt = 0; attempt < 2; attempt++) {
		scoped_fd keeper = keeper_connect(record, e);

		if ((keeper < 0 && e->errnum != ESRCH) || record_load(record, e) < 0)
			return -1;
		if (keeper >= 0)
			return SANDBOX_RUNNING;
		if (lifetime_has_ended(record))
			return SANDBOX_REMOVED;
		if (record->state != RECORD_RUNNING)
			return record->state == RECORD_PAUSED ? SANDBOX_PAUSED : SANDBOX_SNAPSHOT;
	}
	return SANDBOX_STOPPED;
}

int keeper_watch_state(struct record *record, int *connection, struct err *e)
{
	while (*connection < 0 || poll(&(struct pollfd){ *connection, POLLIN }, 1, 0) > 0) {
		fd_drop(connection);
		*connection = keeper_connect(record, e);
		if (*connection >= 0)
			continue;

		const int state = keeper_find_state(record, e);
		if (state != SANDBOX_RUNNING)
			return state;
	}
	return SANDBOX_RUNNING;
}

int keeper_explain_state(const struct record *record, enum sandbox_state state, struct err *e)
{
	const char *id = record->id;
	const char *ending = text_or_null_at(record->json, "ending");

	if (state == SANDBOX_PAUSED)
		return fail_as(e, ERR_CONFLICT, "sandbox '%s' is paused; run 'wick resume %s'", id,
			       id);
	if (state == SANDBOX_SNAPSHOT)
		return fail_as(
			e, ERR_CONFLICT,
			"'%s' is a snapshot, which never runs; start a copy with 'wick fork %s'",
			id, id);
	if (state == SANDBOX_REMOVED)
		return fail_as(e, ERR_CONFLICT, "sandbox '%s' was removed%s%s", id,
			       ending ? ": " : "", ending ?: "");
	(void)fail_as(e, ERR_CONFLICT, "%s",
		      ending ?: "the sandbox's keeper was killed, or the host went down");
	return lifetime_is_kept(record) ? advise(e, "'wick resume %s' boots it from its disk", id) :
					  -1;
}
