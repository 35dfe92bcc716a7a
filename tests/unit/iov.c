/* Cursors, and the ring that hands them out. */
#include "base/ring.h"
#include "tests/unit/suites.h"

static char bytes[] = "abc-d-efgh";
static struct iovec pieces[3];

static struct iov_cursor scattered(void)
{
	pieces[0] = (struct iovec){ bytes, 3 };
	pieces[1] = (struct iovec){ bytes + 4, 1 };
	pieces[2] = (struct iovec){ bytes + 6, 4 };
	return (struct iov_cursor){ .iov = pieces, .count = 3, .len = 8 };
}

static void expect_content(struct iov_cursor cursor, const char *text, size_t len)
{
	char got[16];

	ck_assert(!iov_read(&cursor, got, len + 1));
	ck_assert(iov_read(&cursor, got, len));
	ck_assert_mem_eq(got, text, len);
	ck_assert_int_eq(cursor.count, 0);
}

START_TEST(cursor_splits_skips_and_ends_at_any_byte)
{
	const char *text = "abcdefgh";
	struct iovec storage[3];

	for (size_t cut = 0; cut <= 8; cut++) {
		struct iov_cursor cursor = scattered();

		expect_content(iov_split(&cursor, cut, storage), text, cut);
		expect_content(cursor, text + cut, 8 - cut);
		cursor = scattered();
		iov_skip(&cursor, cut);
		expect_content(cursor, text + cut, 8 - cut);
		cursor = scattered();
		iov_limit(&cursor, cut);
		expect_content(cursor, text, cut);
	}
}

START_TEST(cursor_writes_only_its_own_bytes)
{
	struct iov_cursor cursor = scattered();

	ck_assert(!iov_write(&cursor, "123456789", 9));
	ck_assert_str_eq(bytes, "abc-d-efgh");
	ck_assert(iov_write(&cursor, "12345", 5));
	ck_assert(iov_write(&cursor, "\0\0\0", 3));
	ck_assert_mem_eq(bytes, "123-4-5\0\0\0", 10);
}

START_TEST(file_that_ends_early_is_an_error)
{
	scoped_fd fd = open("f", O_RDWR | O_CREAT, 0600);
	struct iov_cursor cursor = scattered();

	ck_assert_int_eq(iov_pwrite_all(fd, &cursor, 1), 0);
	assert_file_holds("f", "\0abcdefgh", 9);
	cursor = scattered();
	ck_assert(iov_pread_all(fd, &cursor, 4) == -1 && errno == ENODATA);
	ck_assert_uint_eq(cursor.len, 3);
	ck_assert_str_eq(bytes, "def-g-hfgh");
}

START_TEST(many_pieces_are_written_in_order)
{
	scoped_fd fd = open("f", O_RDWR | O_CREAT, 0600);
	uint8_t content[250][3];
	struct iovec many[ARRAY_SIZE(content)];
	struct iov_cursor cursor = { .iov = many,
				     .count = ARRAY_SIZE(many),
				     .len = sizeof(content) };

	random_fill(content, sizeof(content));
	for (size_t i = 0; i < ARRAY_SIZE(many); i++)
		many[i] = (struct iovec){ content[i], sizeof(content[i]) };
	ck_assert_int_eq(iov_pwrite_all(fd, &cursor, 0), 0);
	assert_file_holds("f", content, sizeof(content));
}

START_TEST(ring_wraps_at_any_position)
{
	scoped(ring_free) struct ring ring = { .capacity = 7,
					       .start = UINT32_MAX,
					       .end = UINT32_MAX };
	struct iovec storage[2];
	int ends[2];

	ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
	for (int i = 0; i < 7; i++) {
		ck_assert(ring_append(&ring, "abcd", 4));
		ck_assert(!ring_append(&ring, "WXYZ", 4));
		put_text(ends[1], "efgh");
		ck_assert_int_eq(ring_fill(&ring, ends[0], 1), 1);
		ck_assert_int_eq(ring_fill(&ring, ends[0], SIZE_MAX), 2);
		expect_content(ring_peek(&ring, ring.start + 1, storage), "bcdefg", 6);
		ck_assert_int_eq(ring_drain(&ring, ends[1], 5), 5);
		ck_assert_int_eq(ring_drain(&ring, ends[1], SIZE_MAX), 2);
		expect_text(ends[0], "habcdefg");
		ring.start = ++ring.end;
	}
}

void iov_tests(TCase *tests)
{
	tcase_add_test(tests, cursor_splits_skips_and_ends_at_any_byte);
	tcase_add_test(tests, cursor_writes_only_its_own_bytes);
	tcase_add_test(tests, file_that_ends_early_is_an_error);
	tcase_add_test(tests, many_pieces_are_written_in_order);
	tcase_add_test(tests, ring_wraps_at_any_position);
}
