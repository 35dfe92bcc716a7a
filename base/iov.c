#include "base/iov.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

/*
 * Before each page that it writes to tmpfs, Linux 6.12 touches all the buffers that are left, so
 * a call costs the square of their number. See generic_perform_write().
 */
#define WRITE_PIECES_MAX 16

/* Consumes and returns the next contiguous piece, of at most @limit bytes. */
static struct iovec next_piece(struct iov_cursor *cursor, size_t limit)
{
	struct iovec *first = cursor->iov;
	struct iovec piece = { first->iov_base, min_u64(first->iov_len, limit) };

	cursor->len -= piece.iov_len;
	first->iov_base = (char *)first->iov_base + piece.iov_len;
	first->iov_len -= piece.iov_len;
	if (first->iov_len == 0) {
		cursor->iov++;
		cursor->count--;
	}
	return piece;
}

bool iov_read(struct iov_cursor *cursor, void *to, size_t len)
{
	if (len > cursor->len)
		return false;
	for (size_t done = 0; done < len;) {
		struct iovec piece = next_piece(cursor, len - done);

		memcpy((char *)to + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
	return true;
}

bool iov_write(struct iov_cursor *cursor, const void *from, size_t len)
{
	if (len > cursor->len)
		return false;
	for (size_t done = 0; done < len;) {
		struct iovec piece = next_piece(cursor, len - done);

		memcpy(piece.iov_base, (const char *)from + done, piece.iov_len);
		done += piece.iov_len;
	}
	return true;
}

void iov_skip(struct iov_cursor *cursor, size_t len)
{
	assert(len <= cursor->len);
	while (len)
		len -= next_piece(cursor, len).iov_len;
}

void iov_limit(struct iov_cursor *cursor, size_t len)
{
	while (cursor->len > len) {
		struct iovec *last = &cursor->iov[cursor->count - 1];
		size_t cut = min_u64(last->iov_len, cursor->len - len);

		cursor->len -= cut;
		last->iov_len -= cut;
		if (last->iov_len == 0)
			cursor->count--;
	}
}

struct iov_cursor iov_split(struct iov_cursor *cursor, size_t len, struct iovec *storage)
{
	struct iov_cursor front = { .iov = storage };

	assert(len <= cursor->len);
	while (front.len < len) {
		storage[front.count] = next_piece(cursor, len - front.len);
		front.len += storage[front.count++].iov_len;
	}
	return front;
}

static int transfer_all(ssize_t (*transfer)(int, const struct iovec *, int, off_t), int pieces_max,
			int fd, struct iov_cursor *cursor, uint64_t offset)
{
	while (cursor->len) {
		const int pieces = (int)min_u64(cursor->count, pieces_max);
		ssize_t moved = transfer(fd, cursor->iov, pieces, (off_t)offset);

		if (moved < 0 && errno == EINTR)
			continue;
		if (moved == 0)
			errno = ENODATA;
		if (moved <= 0)
			return -1;
		iov_skip(cursor, moved);
		offset += moved;
	}
	return 0;
}

int iov_pread_all(int fd, struct iov_cursor *cursor, uint64_t offset)
{
	return transfer_all(preadv, UIO_MAXIOV, fd, cursor, offset);
}

int iov_pwrite_all(int fd, struct iov_cursor *cursor, uint64_t offset)
{
	return transfer_all(pwritev, WRITE_PIECES_MAX, fd, cursor, offset);
}
