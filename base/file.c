#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/fd.h"

#define READ_SIZE (16 * KiB)
#define COPY_SIZE (64 * KiB)

int file_read(int fd, size_t max, struct buffer *to)
{
	for (size_t total = 0; total <= max;) {
		uint8_t *end = buffer_reserve(to, READ_SIZE);
		const ssize_t got = TEMP_FAILURE_RETRY(read(fd, end, READ_SIZE));

		if (got <= 0) {
			*end = '\0';
			return (int)got;
		}
		to->len += got;
		total += got;
	}
	errno = EFBIG;
	return -1;
}

int file_read_whole(int fd, size_t max, struct buffer *to)
{
	if (lseek(fd, 0, SEEK_SET) < 0)
		return -1;
	return file_read(fd, max, to);
}

int file_read_at(int dir, const char *name, size_t max, struct buffer *to)
{
	scoped_fd fd = openat(dir, name, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	return file_read(fd, max, to);
}

static int create(int dir, const char *name, mode_t mode, const void *bytes, size_t len,
		  enum durability durability)
{
	scoped_fd fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

	if (fd < 0 || write_all(fd, bytes, len) < 0)
		return -1;
	return durability == ON_DISK ? fsync(fd) : 0;
}

int file_set(int dir, const char *name, const char *text)
{
	scoped_fd fd = openat(dir, name, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

int file_create(int dir, const char *name, const void *bytes, size_t len)
{
	return create(dir, name, 0600, bytes, len, ON_DISK);
}

int file_copy_sparse(int from, int to)
{
	scoped_heap uint8_t *piece = xzalloc(COPY_SIZE);
	const off_t size = lseek(from, 0, SEEK_END);

	if (size < 0 || ftruncate(to, size) < 0)
		return -1;
	for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0; at += COPY_SIZE) {
		const size_t len = min_u64(size - at, COPY_SIZE);

		if (pread_all(from, piece, len, at) < 0 ||
		    (!is_zero(piece, len) && pwrite_all(to, piece, len, at) < 0))
			return -1;
	}
	return errno == ENXIO ? 0 : -1;
}

int file_in_memory(const void *bytes, size_t len)
{
	scoped_fd fd = memfd_create("wick", MFD_CLOEXEC);

	return fd < 0 || pwrite_all(fd, bytes, len, 0) < 0 ? -1 : fd_take(&fd);
}

int file_replace(int dir, const char *name, const void *bytes, size_t len,
		 enum durability durability)
{
	scoped_heap char *part = xasprintf("%s.part", name);

	unlinkat(dir, part, 0);
	if (create(dir, part, 0666, bytes, len, durability) == 0 &&
	    renameat(dir, part, dir, name) == 0)
		return durability == ON_DISK ? fsync(dir) : 0;

	const int cause = errno;
	unlinkat(dir, part, 0);
	errno = cause;
	return -1;
}
