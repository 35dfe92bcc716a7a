/*
 * A stream socket at one end of a relay. It keeps what the socket has not taken yet, and tells a
 * peer that has finished sending from one that has gone, so that either can be passed on.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/loop.h"

struct wire {
	struct watch socket;
	struct buffer unsent; /* bounded by its user, who reads no more for it meanwhile */
	bool has_ended;	      /* nothing more comes from the peer */
	bool is_broken;	      /* nothing more reaches it */
	bool wants_shut, is_shut;
	uint64_t received, sent;
};

/* Returns 0 if there is nothing to read, now or ever. */
size_t wire_receive(struct wire *wire, void *buffer, size_t len);
void wire_send(struct wire *wire, const void *bytes, size_t len);
void wire_flush(struct wire *wire);
/* Flushes, and notices a peer that has gone after it had finished sending. */
void wire_attend(struct wire *wire, uint32_t events);
/* Half-closes, once all has been sent. */
void wire_shut(struct wire *wire);

/* Waits for room while there is something to send, and for input if that is wanted. */
void wire_watch(struct wire *wire, bool wants_input);
/* Unless both directions have ended cleanly, the peer sees a reset. */
void wire_close(struct wire *wire);

/* Handles the events of @ready, and passes on to @other what it has, through @piece. */
void wires_relay(struct wire *ready, struct wire *other, uint32_t events, void *piece, size_t size);

static inline bool wire_is_lost(const struct wire *wire)
{
	return wire->has_ended && wire->is_broken;
}

static inline bool wire_is_finished(const struct wire *wire)
{
	return wire->has_ended && wire->is_shut && !wire->is_broken;
}

static inline bool wire_has_room(const struct wire *wire)
{
	return !wire->unsent.len && !wire->is_broken;
}

/* Whether a relay has nothing more to do. */
static inline bool wires_are_done(const struct wire *a, const struct wire *b)
{
	return (wire_is_finished(a) && wire_is_finished(b)) ||
	       (wire_is_lost(a) && !b->unsent.len) || (wire_is_lost(b) && !a->unsent.len);
}
