/* A cursor over scattered buffers. Consuming bytes edits the iovec array in place. */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

struct iov_cursor {
	struct iovec *iov;
	int count;
	size_t len;
};

/* These copy all @len bytes and advance, or do nothing if fewer are left. */
must_check bool iov_read(struct iov_cursor *cursor, void *to, size_t len);
must_check bool iov_write(struct iov_cursor *cursor, const void *from, size_t len);

void iov_skip(struct iov_cursor *cursor, size_t len);
/* Keeps only the first @len bytes. */
void iov_limit(struct iov_cursor *cursor, size_t len);
/* Returns the first @len bytes as a cursor over @storage, which has room for all of @cursor. */
struct iov_cursor iov_split(struct iov_cursor *cursor, size_t len, struct iovec *storage);

/* These move everything that is left, or set errno and return -1. */
must_check int iov_pread_all(int fd, struct iov_cursor *cursor, uint64_t offset);
must_check int iov_pwrite_all(int fd, struct iov_cursor *cursor, uint64_t offset);
