/*
 * A window of fixed size onto a byte stream. Positions count from the stream's start, so they
 * double as acknowledgements. The memory is allocated on first use.
 */
#pragma once

#include <sys/types.h>

#include "base/iov.h"

struct ring {
	uint8_t *bytes;
	size_t capacity;
	uint64_t start; /* the first byte that is kept; advance it to discard */
	uint64_t end;
};

static inline size_t ring_used(const struct ring *ring)
{
	return ring->end - ring->start;
}

static inline size_t ring_room(const struct ring *ring)
{
	return ring->capacity - ring_used(ring);
}

void ring_free(struct ring *ring);

/* A cursor over the kept bytes from position @from on. */
struct iov_cursor ring_peek(const struct ring *ring, uint64_t from, struct iovec storage[2]);
/* Adds all @len bytes, or none if there is no room. */
must_check bool ring_append(struct ring *ring, const void *bytes, size_t len);

/* One read() or write() of at most @limit bytes, with that call's result. */
ssize_t ring_fill(struct ring *ring, int fd, size_t limit);
ssize_t ring_drain(struct ring *ring, int fd, size_t limit);
