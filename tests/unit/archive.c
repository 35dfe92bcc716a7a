/* Tests the limits of packing and reading archives. */
#include <sys/resource.h>

#include "proto/archive/index.h"
#include "tests/unit/suites.h"

#define FILES_IN_DIR 1000

static void count_file(void *count, uint64_t stamp)
{
	++*(size_t *)count;
}

static int pack(const char *path, int *archive)
{
	*archive = open("archive", O_RDWR | O_CREAT | O_TRUNC, 0600);
	ck_assert_int_ge(*archive, 0);

	const int result = archive_pack(AT_FDCWD, path, *archive,
					&(struct pack_options){ .size_max = GiB }, &last_error);
	lseek(*archive, 0, SEEK_SET);
	return result;
}

/* `make soak` asks for a million. */
START_TEST(many_files_need_few_descriptors)
{
	const size_t count = strtoul(getenv("WICK_TEST_FILES") ?: "2000", NULL, 10);
	size_t unpacked = 0;
	scoped_index index = { 0 };
	scoped_fd archive = -1;

	ck_assert_int_eq(mkdir("from", 0700), 0);
	for (size_t i = 0; i < count; i++) {
		scoped_heap char *dir = xasprintf("from/%zu", i / FILES_IN_DIR);
		scoped_heap char *path = xasprintf("%s/%zu", dir, i);

		if (i % FILES_IN_DIR == 0)
			mkdir(dir, 0700);
		if (mknod(path, S_IFREG | 0600, 0) < 0)
			ck_abort_msg("make %s", path);
	}
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 32, 32 }), 0);
	assert_ok(pack("from", &archive));
	assert_ok(index_read(&index, archive, 16 * GiB, &last_error));
	lseek(archive, 0, SEEK_SET);
	assert_ok(archive_unpack(
		archive, "to", ARCHIVE_ROOT,
		&(struct unpack_options){
			.uid = -1, .gid = -1, .on_file = count_file, .context = &unpacked },
		&last_error));
	ck_assert_uint_eq(unpacked, count);
	ck_assert_uint_eq(index_count(&index), 1 + DIV_ROUND_UP(count, FILES_IN_DIR) + count);
}

START_TEST(depth_is_limited_alike_for_writer_and_reader)
{
	char path[PATH_MAX] = "", *end = path;
	scoped_index index = { 0 };
	int archive;

	for (int depth = 0; depth <= ARCHIVE_DEPTH_MAX; depth++) {
		end = stpcpy(end, "d/");
		ck_assert_int_eq(mkdir(path, 0700), 0);
	}
	assert_ok(pack("d", &archive));
	assert_ok(index_read(&index, archive, GiB, &last_error));
	*end = 'd';
	ck_assert_int_eq(mkdir(path, 0700), 0);
	assert_fails(pack("d", &archive), "over 512 folders deep");
}

START_TEST(more_entries_than_the_disk_could_hold_are_refused)
{
	scoped_index index = { 0 };
	int archive;

	ck_assert(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0);
	assert_ok(pack("a", &archive));
	assert_fails(index_read(&index, archive, 4 * KiB, &last_error),
		     "more than the sandbox's disk");
}

void archive_tests(TCase *tests)
{
	tcase_add_test(tests, many_files_need_few_descriptors);
	tcase_add_test(tests, depth_is_limited_alike_for_writer_and_reader);
	tcase_add_test(tests, more_entries_than_the_disk_could_hold_are_refused);
}
