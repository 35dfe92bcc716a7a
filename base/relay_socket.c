#include "base/relay_socket.h"

#include <sys/socket.h>

size_t relay_socket_receive(struct relay_socket *wire, void *buffer, size_t len)
{
	const ssize_t got = recv(wire->socket.fd, buffer, len, 0);

	if (got > 0) {
		wire->received += got;
		return got;
	}
	if (got < 0 && errno == EAGAIN)
		return 0;
	wire->has_ended = true;
	/* Unix and vsock streams have no reset, but a closed one refuses even an empty write. */
	if (got < 0 || (!wire->is_shut && send(wire->socket.fd, "", 0, MSG_NOSIGNAL) < 0)) {
		wire->is_broken = true;
		buffer_free(&wire->unsent);
	}
	return 0;
}

/* Returns how much need not be kept. */
static size_t try_to_send(struct relay_socket *wire, const void *bytes, size_t len)
{
	const ssize_t sent = send(wire->socket.fd, bytes, len, MSG_NOSIGNAL);

	if (sent >= 0) {
		wire->sent += sent;
		return sent;
	}
	wire->is_broken |= errno != EAGAIN;
	return wire->is_broken ? len : 0;
}

void relay_socket_send(struct relay_socket *wire, const void *bytes, size_t len)
{
	if (!len || wire->is_broken)
		return;

	const size_t done = wire->unsent.len ? 0 : try_to_send(wire, bytes, len);
	buffer_append(&wire->unsent, (const uint8_t *)bytes + done, len - done);
}

void relay_socket_flush(struct relay_socket *wire)
{
	struct buffer *unsent = &wire->unsent;

	if (unsent->len)
		buffer_consume(unsent, try_to_send(wire, unsent->bytes, unsent->len));
	if (unsent->len)
		return;
	buffer_free(unsent);
	if (wire->wants_shut && !wire->is_shut) {
		shutdown(wire->socket.fd, SHUT_WR);
		wire->is_shut = true;
	}
}

void relay_socket_attend(struct relay_socket *wire, uint32_t events)
{
	if ((events & (EPOLLHUP | EPOLLERR)) && wire->has_ended && !wire->is_shut) {
		wire->is_broken = true;
		buffer_free(&wire->unsent);
	}
	relay_socket_flush(wire);
}

void relay_socket_shut(struct relay_socket *wire)
{
	wire->wants_shut = true;
	if (!wire->unsent.len)
		relay_socket_flush(wire);
}

void relay_socket_watch(struct relay_socket *wire, bool wants_input)
{
	uint32_t events = wire->unsent.len ? EPOLLOUT : 0;

	if (!wire->has_ended)
		events |= wants_input ? EPOLLIN : 0;
	else if (!wire->is_shut && !wire->is_broken)
		events |= EPOLLHUP;
	if (wire->socket.fd >= 0)
		watch_set(&wire->socket, events);
}

void relay_socket_close(struct relay_socket *wire)
{
	if (wire->socket.fd >= 0 && !relay_socket_is_finished(wire))
		setsockopt(wire->socket.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ true, 0 },
			   sizeof(struct linger));
	watch_close(&wire->socket);
	buffer_free(&wire->unsent);
}

void wires_relay(struct relay_socket *ready, struct relay_socket *other, uint32_t events,
		 void *piece, size_t size)
{
	relay_socket_attend(ready, events);
	if ((events & ~EPOLLOUT) && !ready->has_ended && relay_socket_has_room(other))
		relay_socket_send(other, piece, relay_socket_receive(ready, piece, size));
	if (ready->has_ended && !ready->is_broken)
		relay_socket_shut(other);
	relay_socket_watch(ready, relay_socket_has_room(other));
	relay_socket_watch(other, relay_socket_has_room(ready));
}
