#include "base/ring.h"

#include <assert.h>

static struct iov_cursor span(const struct ring *ring, uint64_t from, size_t len,
			      struct iovec storage[2])
{
	if (len == 0)
		return (struct iov_cursor){ .iov = storage };

	size_t at = from % ring->capacity;
	size_t before_wrap = min_u64(len, ring->capacity - at);

	storage[0] = (struct iovec){ ring->bytes + at, before_wrap };
	storage[1] = (struct iovec){ ring->bytes, len - before_wrap };
	return (struct iov_cursor){ .iov = storage, .count = 1 + (len > before_wrap), .len = len };
}

static struct iov_cursor free_span(struct ring *ring, size_t limit, struct iovec storage[2])
{
	if (!ring->bytes)
		ring->bytes = xrealloc(NULL, ring->capacity);
	return span(ring, ring->end, min_u64(ring_room(ring), limit), storage);
}

void ring_free(struct ring *ring)
{
	free(ring->bytes);
	ring->bytes = NULL;
	ring->start = ring->end;
}

struct iov_cursor ring_peek(const struct ring *ring, uint64_t from, struct iovec storage[2])
{
	assert(from >= ring->start && from <= ring->end);
	return span(ring, from, ring->end - from, storage);
}

bool ring_append(struct ring *ring, const void *bytes, size_t len)
{
	struct iovec storage[2];
	struct iov_cursor space = free_span(ring, len, storage);

	if (!iov_write(&space, bytes, len))
		return false;
	ring->end += len;
	return true;
}

ssize_t ring_fill(struct ring *ring, int fd, size_t limit)
{
	struct iovec storage[2];
	struct iov_cursor space = free_span(ring, limit, storage);
	ssize_t got = readv(fd, space.iov, space.count);

	if (got > 0)
		ring->end += got;
	return got;
}

ssize_t ring_drain(struct ring *ring, int fd, size_t limit)
{
	struct iovec storage[2];
	struct iov_cursor kept = span(ring, ring->start, min_u64(ring_used(ring), limit), storage);
	ssize_t sent = writev(fd, kept.iov, kept.count);

	if (sent > 0)
		ring->start += sent;
	return sent;
}
