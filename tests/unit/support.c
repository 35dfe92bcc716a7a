#include "tests/unit/support.h"

#include <glob.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

struct err last_error;

uint64_t random_below(uint64_t limit)
{
	static uint64_t state = 0x5eed5eed5eed5eed;

	state ^= state << 13;
	state ^= state >> 7;
	state ^= state << 17;
	return (state >> 8) % limit;
}

void random_fill(void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)bytes)[i] = random_below(256);
}

void file_put(const char *path, const void *bytes, size_t len)
{
	scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	ck_assert_int_ge(fd, 0);
	ck_assert_int_eq(write_all(fd, bytes, len), 0);
}

void file_patch(const char *path, off_t offset, const void *bytes, size_t len)
{
	scoped_fd fd = open(path, O_WRONLY);

	ck_assert_int_eq(pwrite_all(fd, bytes, len, offset), 0);
}

struct buffer file_get(const char *path)
{
	scoped_fd fd = open(path, O_RDONLY);
	struct buffer content = { 0 };
	struct stat st;

	ck_assert_int_eq(stat(path, &st), 0);
	ck_assert_int_eq(pread_all(fd, buffer_reserve(&content, st.st_size), st.st_size, 0), 0);
	content.len = st.st_size;
	return content;
}

void assert_file_holds(const char *path, const void *bytes, size_t len)
{
	scoped_buffer content = file_get(path);

	ck_assert_uint_eq(content.len, len);
	ck_assert_msg(memcmp(content.bytes, bytes, len) == 0, "%s has other content", path);
}

bool event_fired(int fd)
{
	eventfd_t count;

	return eventfd_read(fd, &count) == 0;
}

void put_text(int fd, const char *text)
{
	ck_assert_int_eq(write_all(fd, text, strlen(text)), 0);
}

void expect_text(int fd, const char *text)
{
	char got[256] = "";

	ck_assert_int_gt(read(fd, got, sizeof(got) - 1), 0);
	ck_assert_str_eq(got, text);
}

void expect_silence(int fd)
{
	char byte;

	ck_assert(read(fd, &byte, 1) == -1 && errno == EAGAIN);
}

void expect_end(int fd)
{
	char byte;
	ssize_t got = read(fd, &byte, 1);

	/* A Unix socket that is closed with unread input resets its peer. */
	ck_assert(got == 0 || (got == -1 && errno == ECONNRESET));
}

json_t *read_trail(void)
{
	json_t *lines = json_array();
	glob_t days;

	if (glob("home/audit/*", 0, NULL, &days) != 0)
		return lines;
	for (size_t i = 0; i < days.gl_pathc; i++) {
		FILE *file = fopen(days.gl_pathv[i], "re");

		ck_assert_ptr_nonnull(file);
		for (json_t *line; (line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));)
			json_array_append_new(lines, line);
		(void)fclose(file);
	}
	globfree(&days);
	return lines;
}
