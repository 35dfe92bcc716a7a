#include "service/http/tunnel.h"

#include <poll.h>

#include "service/http/server.h"

static void end(struct splice *splice)
{
	for (size_t i = 0; i < ARRAY_SIZE(splice->unsent); i++)
		buffer_free(&splice->unsent[i]);
	tls_socket_close(&splice->links[1]);
	stay_end(&splice->stay);
	budget_end(&splice->budget);
	http_end_upgrade(splice->handle);
	free(splice);
}

/* Moves a piece toward one side, and says what the next one waits for. False at the end. */
static bool carry(struct splice *splice, size_t to, struct pollfd *waits_for)
{
	struct tls_socket *source = &splice->links[!to], *sink = &splice->links[to];
	struct buffer *unsent = &splice->unsent[to];

	if (!unsent->len) {
		const ssize_t got = tls_socket_read(source,
						    buffer_reserve(unsent, TLS_SOCKET_READ_SIZE),
						    TLS_SOCKET_READ_SIZE);

		if (got < 0)
			return false;
		unsent->len = got;
	}

	const ssize_t sent = unsent->len ? tls_socket_write(sink, unsent->bytes, unsent->len) : 0;
	if (sent < 0)
		return false;
	buffer_consume(unsent, sent);
	*waits_for = unsent->len ? (struct pollfd){ sink->fd, POLLOUT } :
				   (struct pollfd){ source->fd, POLLIN };
	return true;
}

/* A WebSocket has no use for a half-close, and TLS cannot pass one on. */
static void *run(void *context)
{
	struct splice *splice = context;
	/* The last sees the client's end also while both directions wait for the server. */
	struct pollfd fds[3] = { [2] = { .fd = splice->client_socket } };

	fd_set_nonblocking(splice->links[0].fd);
	while (carry(splice, 0, &fds[0]) && carry(splice, 1, &fds[1])) {
		connection_touch(splice->client);
		if (poll(fds, ARRAY_SIZE(fds), -1) == 1 && fds[2].revents)
			break;
	}
	end(splice);
	return NULL;
}

/* The connection's own thread may have TLS to do. */
void splice_start(struct splice *splice)
{
	struct err ignored;

	if (start_thread(run, splice, &ignored) < 0)
		end(splice);
}
