/* Small files, read and written whole. Failures here set errno. */
#pragma once

#include <string.h>

#include "base/buffer.h"

/* Whether @len bytes, at least one, can be left as a hole. */
static inline bool is_zero(const uint8_t *bytes, size_t len)
{
	return bytes[0] == 0 && memcmp(bytes, bytes + 1, len - 1) == 0;
}

/* Appends what is left of @fd, and a NUL that is not counted. Fails with EFBIG past @max bytes. */
must_check int file_read(int fd, size_t max, struct buffer *to);
/* As file_read(), from the file's start. */
must_check int file_read_whole(int fd, size_t max, struct buffer *to);
must_check int file_read_at(int dir, const char *name, size_t max, struct buffer *to);

/* Makes a new, private file, and syncs it. */
must_check int file_create(int dir, const char *name, const void *bytes, size_t len);

/* Writes @text to a file of the kernel's, such as a sysctl or a cgroup's setting. */
int file_set(int dir, const char *name, const char *text);

/* Fills an empty file with all of @from, and leaves holes for its zeros. */
must_check int file_copy_sparse(int from, int to);

/* Returns a file that is only in memory, at its start. */
int file_in_memory(const void *bytes, size_t len);

enum durability { IN_CACHE, ON_DISK };

/* Readers see the old content or the new. A writer that is killed may leave NAME.part. */
must_check int file_replace(int dir, const char *name, const void *bytes, size_t len,
			    enum durability durability);
