/* Connects to a port of the guest, through the monitor's vsock socket and the agent. */
#include "base/fd.h"
#include "base/net/unix_socket.h"
#include "sandbox/keeper/client.h"

static int fail_refused(const struct sandbox *sandbox, struct err *e)
{
	return fail_as(e, ERR_UNREACHABLE, "sandbox %s takes no connection just now; try again",
		       sandbox_id(sandbox));
}

int sandbox_connect_port(struct sandbox *sandbox, uint16_t port, struct pollfd cancel,
			 struct err *e)
{
	scoped_heap char *path = path_at_fd(sandbox_dir(sandbox), KEEPER_VSOCK);
	scoped_heap char *line = xasprintf("CONNECT %d\n", AGENT_INBOUND_PORT);
	const struct agent_inbound_header header = { .port = port };
	scoped_fd fd = unix_connect(path, e);
	struct pollfd fds[] = { { fd, POLLIN }, cancel };
	char answer[64];

	if (fd < 0 || unix_send(fd, line, strlen(line), NULL, 0) < 0)
		return fail_refused(sandbox, e);
	/* The monitor answers with a line, and the guest says nothing before it has the port. */
	for (ssize_t got = 0; !memchr(answer, '\n', got);) {
		if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) < 0 || fds[1].revents)
			return fail_as(e, ERR_CANCELLED, "the caller has gone");
		got = read(fd, answer, sizeof(answer));
		if (got <= 0)
			return fail_refused(sandbox, e);
	}
	if (unix_send(fd, &header, sizeof(header), NULL, 0) < 0)
		return fail_refused(sandbox, e);
	return fd_take(&fd);
}
