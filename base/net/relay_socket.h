/*
 * A stream socket at one end of a relay. It keeps what the socket has not taken yet, and tells a
 * peer that has finished sending from one that has gone, so that either can be passed on.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/loop.h"

struct relay_socket {
	struct watch socket;
	struct buffer unsent; /* bounded by its user, who reads no more for it meanwhile */
	bool has_ended;	      /* nothing more comes from the peer */
	bool is_broken;	      /* nothing more reaches it */
	bool wants_shut, is_shut;
	uint64_t received, sent;
};

/* Returns 0 if there is nothing to read, now or ever. */
size_t relay_socket_receive(struct relay_socket *end, void *buffer, size_t len);
void relay_socket_send(struct relay_socket *end, const void *bytes, size_t len);
void relay_socket_flush(struct relay_socket *end);
/* Flushes, and notices a peer that has gone after it had finished sending. */
void relay_socket_handle_events(struct relay_socket *end, uint32_t events);
/* Half-closes, once all has been sent. */
void relay_socket_shut(struct relay_socket *end);

/* Waits for room while there is something to send, and for input if that is wanted. */
void relay_socket_watch(struct relay_socket *end, bool wants_input);
/* Unless both directions have ended cleanly, the peer sees a reset. */
void relay_socket_close(struct relay_socket *end);

/* Handles the events of @ready, and passes on to @other what it has, through @piece. */
void relay_forward(struct relay_socket *ready, struct relay_socket *other, uint32_t events,
		   void *piece, size_t size);

static inline bool relay_socket_is_lost(const struct relay_socket *end)
{
	return end->has_ended && end->is_broken;
}

static inline bool relay_socket_is_finished(const struct relay_socket *end)
{
	return end->has_ended && end->is_shut && !end->is_broken;
}

static inline bool relay_socket_has_room(const struct relay_socket *end)
{
	return !end->unsent.len && !end->is_broken;
}

/* Whether a relay has nothing more to do. */
static inline bool relay_is_done(const struct relay_socket *a, const struct relay_socket *b)
{
	return (relay_socket_is_finished(a) && relay_socket_is_finished(b)) ||
	       (relay_socket_is_lost(a) && !b->unsent.len) ||
	       (relay_socket_is_lost(b) && !a->unsent.len);
}
