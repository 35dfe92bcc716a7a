/* How a snapshot's files are written, and the memory file. */
#include <glob.h>

#include "devices/memory/guest_memory.h"
#include "snapshot/memory_file.h"
#include "tests/unit/suites.h"

static void write_new(struct output *out, const char *ref, const struct passed_fds *passed)
{
	assert_ok(output_open(out, ref, passed, &last_error));
	assert_ok(output_reset(out, 3, &last_error));
	ck_assert_int_eq(pwrite_all(out->fd, "new", 3, 0), 0);
	assert_ok(output_sync(out, &last_error));
}

static void replace(const char *ref, const struct passed_fds *passed)
{
	scoped_output out = OUTPUT_INIT;

	write_new(&out, ref, passed);
	assert_ok(output_publish(&out, &last_error));
}

static size_t count_temporary_files(void)
{
	glob_t found;
	size_t count = glob(".wick-*", 0, NULL, &found) == 0 ? found.gl_pathc : 0;

	globfree(&found);
	return count;
}

START_TEST(file_is_replaced_at_once_and_keeps_its_mode)
{
	scoped_output out = OUTPUT_INIT;
	struct stat st;

	file_put("f", "older", 5);
	umask(022);
	ck_assert_int_eq(chmod("f", 0640), 0);
	scoped_fd reader = open("f", O_RDONLY);
	assert_ok(output_lock_for_reading(reader, &last_error));
	write_new(&out, "f", NULL);
	assert_file_holds("f", "older", 5);
	assert_ok(output_publish(&out, &last_error));
	assert_file_holds("f", "new", 3);
	expect_text(reader, "older");
	ck_assert_int_eq(stat("f", &st), 0);
	ck_assert_uint_eq(st.st_mode & ALLPERMS, 0640);
	ck_assert_uint_eq(count_temporary_files(), 0);
}

START_TEST(unpublished_output_leaves_nothing)
{
	struct output out = OUTPUT_INIT;

	write_new(&out, "f", NULL);
	ck_assert_uint_eq(count_temporary_files(), 1);
	output_close(&out);
	ck_assert_uint_eq(count_temporary_files(), 0);
	ck_assert_int_eq(access("f", F_OK), -1);
}

START_TEST(links_lead_to_the_new_content)
{
	file_put("target", "older", 5);
	ck_assert_int_eq(symlink("target", "soft"), 0);
	replace("soft", NULL);
	assert_file_holds("target", "new", 3);

	file_put("placeholder", "", 0);
	ck_assert_int_eq(link("placeholder", "hard"), 0);
	replace("hard", NULL);
	assert_file_holds("placeholder", "new", 3);
}

START_TEST(passed_file_is_written_in_place_unless_claimed)
{
	scoped_output out = OUTPUT_INIT;

	file_put("f", "older", 5);
	scoped_fd fd = open("f", O_RDWR);
	scoped_fd reader = open("f", O_RDONLY);
	const struct passed_fds passed = { .fds = { fd }, .count = 1 };

	assert_ok(output_lock_for_reading(reader, &last_error));
	assert_fails(output_open(&out, "fd:0", &passed, &last_error), "a running VM");
	assert_file_holds("f", "older", 5);
	fd_drop(&reader);
	replace("fd:0", &passed);
	assert_file_holds("f", "new", 3);

	assert_ok(output_lock_for_reading(fd, &last_error));
	assert_fails(output_open(&out, "fd:0", &passed, &last_error), "a running VM");
}

START_TEST(file_being_written_cannot_be_claimed)
{
	scoped_output out = OUTPUT_INIT;
	scoped_fd fd = open("f", O_RDWR | O_CREAT, 0600);

	write_new(&out, "fd:0", &(struct passed_fds){ .fds = { fd }, .count = 1 });
	assert_fails(output_lock_for_reading(fd, &last_error), "cannot be locked");
}

START_TEST(bad_destinations_are_refused)
{
	scoped_output out = OUTPUT_INIT;

	ck_assert_int_eq(mkfifo("fifo", 0600), 0);
	assert_fails(output_open(&out, "fifo", NULL, &last_error), "open fifo");
	assert_fails(output_open(&out, ".", NULL, &last_error), "name a file");
	assert_fails(output_open(&out, "none/f", NULL, &last_error), "check the path");
	assert_fails(output_open(&out, "none/", NULL, &last_error), "check the path");
	assert_fails(output_open(&out, "fd:0", NULL, &last_error), "passed 0 descriptors");
}

START_TEST(two_spellings_of_a_path_are_the_same_output)
{
	scoped_output a = OUTPUT_INIT, b = OUTPUT_INIT, c = OUTPUT_INIT;

	write_new(&a, "f", NULL);
	write_new(&b, "./f", NULL);
	write_new(&c, "g", NULL);
	ck_assert(output_same(&a, &b));
	ck_assert(!output_same(&a, &c));
}

static void save_ram(const struct guest_memory *ram, const char *path, bool is_anonymous)
{
	scoped_output out = OUTPUT_INIT;

	assert_ok(output_open(&out, path, NULL, &last_error));
	assert_ok(memory_file_write(&out, ram->host, ram->size,
				    is_anonymous ? ABSENT_ZERO_OR_SWAPPED : ABSENT_UNKNOWN,
				    &last_error));
	assert_ok(output_publish(&out, &last_error));
}

START_TEST(memory_file_is_sparse_and_mapped_privately)
{
	/* The file is written in batches of 16 MiB. */
	static const size_t marks[] = { 0, 8191, 16 * MiB - 1, 16 * MiB, 17 * MiB - 1 };
	struct guest_memory ram = { .regions = { { 0, 17 * MiB } }, .region_count = 1 },
			    clone = ram;
	struct stat st;

	assert_ok(guest_memory_map(&ram, &last_error));
	assert_ok(guest_memory_map(&clone, &last_error));
	memset(ram.host + MiB, 0, 4 * MiB);
	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		ram.host[marks[i]] = i + 1;
	save_ram(&ram, "first", true);
	ck_assert_int_eq(stat("first", &st), 0);
	ck_assert_int_lt(st.st_blocks * 512, MiB);

	scoped_fd fd = open("first", O_RDONLY);
	assert_fails(memory_file_map(fd, ram.size - 1, clone.host, ram.size, &last_error),
		     "too short");
	assert_ok(memory_file_map(fd, ram.size, clone.host, ram.size, &last_error));
	clone.host[2 * MiB] = 9;
	save_ram(&clone, "second", false);
	assert_file_holds("first", ram.host, ram.size);
	ram.host[2 * MiB] = 9;
	assert_file_holds("second", ram.host, ram.size);
}

void output_tests(TCase *tests)
{
	tcase_add_test(tests, file_is_replaced_at_once_and_keeps_its_mode);
	tcase_add_test(tests, unpublished_output_leaves_nothing);
	tcase_add_test(tests, links_lead_to_the_new_content);
	tcase_add_test(tests, passed_file_is_written_in_place_unless_claimed);
	tcase_add_test(tests, file_being_written_cannot_be_claimed);
	tcase_add_test(tests, bad_destinations_are_refused);
	tcase_add_test(tests, two_spellings_of_a_path_are_the_same_output);
	tcase_add_test(tests, memory_file_is_sparse_and_mapped_privately);
}
