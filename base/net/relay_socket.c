#include "base/net/relay_socket.h"

#include <sys/socket.h>

size_t relay_socket_receive(struct relay_socket *end, void *buffer, size_t len)
{
	const ssize_t got = recv(end->socket.fd, buffer, len, 0);

	if (got > 0) {
		end->received += got;
		return got;
	}
	if (got < 0 && errno == EAGAIN)
		return 0;
	end->has_ended = true;
	/* Unix and vsock streams have no reset, but a closed one refuses even an empty write. */
	if (got < 0 || (!end->is_shut && send(end->socket.fd, "", 0, MSG_NOSIGNAL) < 0)) {
		end->is_broken = true;
		buffer_free(&end->unsent);
	}
	return 0;
}

/* Returns how much need not be kept. */
static size_t try_to_send(struct relay_socket *end, const void *bytes, size_t len)
{
	const ssize_t sent = send(end->socket.fd, bytes, len, MSG_NOSIGNAL);

	if (sent >= 0) {
		end->sent += sent;
		return sent;
	}
	end->is_broken |= errno != EAGAIN;
	return end->is_broken ? len : 0;
}

void relay_socket_send(struct relay_socket *end, const void *bytes, size_t len)
{
	if (!len || end->is_broken)
		return;

	const size_t done = end->unsent.len ? 0 : try_to_send(end, bytes, len);
	buffer_append(&end->unsent, (const uint8_t *)bytes + done, len - done);
}

void relay_socket_flush(struct relay_socket *end)
{
	struct buffer *unsent = &end->unsent;

	if (unsent->len)
		buffer_consume(unsent, try_to_send(end, unsent->bytes, unsent->len));
	if (unsent->len)
		return;
	buffer_free(unsent);
	if (end->wants_shut && !end->is_shut) {
		shutdown(end->socket.fd, SHUT_WR);
		end->is_shut = true;
	}
}

void relay_socket_handle_events(struct relay_socket *end, uint32_t events)
{
	if ((events & (EPOLLHUP | EPOLLERR)) && end->has_ended && !end->is_shut) {
		end->is_broken = true;
		buffer_free(&end->unsent);
	}
	relay_socket_flush(end);
}

void relay_socket_shut(struct relay_socket *end)
{
	end->wants_shut = true;
	if (!end->unsent.len)
		relay_socket_flush(end);
}

void relay_socket_watch(struct relay_socket *end, bool wants_input)
{
	uint32_t events = end->unsent.len ? EPOLLOUT : 0;

	if (!end->has_ended)
		events |= wants_input ? EPOLLIN : 0;
	else if (!end->is_shut && !end->is_broken)
		events |= EPOLLHUP;
	if (end->socket.fd >= 0)
		watch_set(&end->socket, events);
}

void relay_socket_close(struct relay_socket *end)
{
	if (end->socket.fd >= 0 && !relay_socket_is_finished(end))
		setsockopt(end->socket.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ true, 0 },
			   sizeof(struct linger));
	watch_close(&end->socket);
	buffer_free(&end->unsent);
}

void relay_forward(struct relay_socket *ready, struct relay_socket *other, uint32_t events,
		   void *piece, size_t size)
{
	relay_socket_handle_events(ready, events);
	if ((events & ~EPOLLOUT) && !ready->has_ended && relay_socket_has_room(other))
		relay_socket_send(other, piece, relay_socket_receive(ready, piece, size));
	if (ready->has_ended && !ready->is_broken)
		relay_socket_shut(other);
	relay_socket_watch(ready, relay_socket_has_room(other));
	relay_socket_watch(other, relay_socket_has_room(ready));
}
