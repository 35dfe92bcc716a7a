/* What all unit tests share. Each test runs in its own process, in an empty folder. */
#pragma once

#include <fcntl.h>
#include <jansson.h>
#include <string.h>

#include "base/buffer.h"
#include "base/err.h"
#include "base/fd.h"

#undef fail /* Check has a macro of this name, and tests use neither */
#include <check.h>

/* For any call that wants a struct err. */
extern struct err last_error;

#define assert_ok(call) ck_assert_msg((call) >= 0, "%s failed: %s", #call, last_error.text)
#define assert_error_says(words) \
	ck_assert_msg(strstr(last_error.text, words), "'%s' lacks '%s'", last_error.text, words)
#define assert_fails(call, words)           \
	do {                                \
		ck_assert_int_eq(call, -1); \
		assert_error_says(words);   \
	} while (0)

/* Runs @test once for each row of @table, with the index in _i. */
#define add_table_test(tests, test, table) tcase_add_loop_test(tests, test, 0, ARRAY_SIZE(table))

/* The sequence is the same in every run. */
uint64_t random_below(uint64_t limit);
void random_fill(void *bytes, size_t len);

void file_put(const char *path, const void *bytes, size_t len);
void file_patch(const char *path, off_t offset, const void *bytes, size_t len);
struct buffer file_get(const char *path);
void assert_file_holds(const char *path, const void *bytes, size_t len);

/* The lines of the audit trail, for a WICK_HOME of "home". */
json_t *read_trail(void);

/* Whether an eventfd was signalled since the last call. */
bool event_fired(int fd);

/* These are for non-blocking descriptors, and never wait. */
void put_text(int fd, const char *text);
void expect_text(int fd, const char *text);
void expect_silence(int fd);
void expect_end(int fd);
