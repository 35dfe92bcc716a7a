/* Sizes, holes, mappings, and the calls that move data. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "tests/posix/check.h"

#define BLOCK (64 * KiB) /* a whole number of any host's or guest's pages */

static bool is_filled(int fd, off_t offset, size_t len, char byte)
{
	scoped_heap char *bytes = xzalloc(len);

	OK(pread_all(fd, bytes, len, offset));
	return bytes[0] == byte && memcmp(bytes, bytes + 1, len - 1) == 0;
}

static char *map(int fd, size_t len, int flags)
{
	char *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, flags, fd, 0);

	OK(bytes == MAP_FAILED ? -1 : 0);
	return bytes;
}

CHECK(truncation_cuts_and_extends_with_zeros)
{
	const int fd = open_new("f", "abcdef");

	OK(lseek(fd, 5, SEEK_SET));
	OK(truncate("f", 2));
	TRUE(holds("f", "ab"));
	EQUAL(lseek(fd, 0, SEEK_CUR), 5);
	OK(ftruncate(fd, BLOCK));
	EQUAL(status("f").st_size, BLOCK);
	TRUE(is_filled(fd, 2, BLOCK - 2, 0));
}

CHECK(truncate_refuses_what_it_must)
{
	put("f", "");
	OK(mkfifo("p", 0644));
	FAILS(EINVAL, truncate("f", -1));
	FAILS(EISDIR, truncate(".", 0));
	FAILS(EINVAL, truncate("p", 0));
}

CHECK(a_write_beyond_the_end_leaves_zeros)
{
	const int fd = open_new("f", "a");

	EQUAL(pwrite(fd, "b", 1, BLOCK), 1);
	EQUAL(status("f").st_size, BLOCK + 1);
	TRUE(is_filled(fd, 1, BLOCK - 1, 0));
	EQUAL(pread(fd, (char[8]){ 0 }, 8, BLOCK), 1);
	EQUAL(pread(fd, (char[8]){ 0 }, 8, 2 * BLOCK), 0);
}

CHECK(offsets_reach_beyond_4_gib)
{
	const int fd = open_new("f", "a");

	EQUAL(pwrite(fd, "b", 1, 4 * GiB), 1);
	OK(fsync(fd));
	EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	EQUAL(status("f").st_size, 4 * GiB + 1);
	TRUE(is_filled(fd, 0, 1, 'a'));
	TRUE(is_filled(fd, 4 * GiB, 1, 'b'));
	OK(unlink("f"));
}

CHECK(the_limit_on_file_size_applies)
{
	const int fd = open_new("f", "");

	(void)signal(SIGXFSZ, SIG_IGN);
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 2, 2 }));
	EQUAL(write(fd, "abc", 3), 2);
	FAILS(EFBIG, write(fd, "c", 1));
	FAILS(EFBIG, ftruncate(fd, 3));
}

CHECK(a_large_write_is_whole)
{
	const char *text = repeated("0123456789a", 2 * MiB + 1);

	EQUAL(write(open_new("f", ""), text, strlen(text)), strlen(text));
	TRUE(holds("f", text));
}

CHECK(vectors_are_written_in_order)
{
	const struct iovec pieces[] = { { "ab", 2 }, { "", 0 }, { "cde", 3 } };

	EQUAL(pwritev(open_new("f", "01"), pieces, ARRAY_SIZE(pieces), 1), 5);
	TRUE(holds("f", "0abcde"));
}

CHECK(the_kernel_copies_between_files)
{
	const int from = open_new("a", "abcdef"), to = open_new("b", "0123");

	EQUAL(copy_file_range(from, &(off_t){ 2 }, to, &(off_t){ 3 }, 100, 0), 4);
	TRUE(holds("b", "012cdef"));
	EQUAL(sendfile(to, from, NULL, 2), 2);
	TRUE(holds("b", "ab2cdef"));
}

CHECK(direct_and_cached_access_agree)
{
	const int cached = open_new("f", repeated("a", BLOCK));
	const int direct = OK(open("f", O_RDWR | O_DIRECT));
	char *block = map(-1, BLOCK, MAP_PRIVATE | MAP_ANONYMOUS);

	EQUAL(pread(direct, block, BLOCK, 0), BLOCK);
	EQUAL(block[BLOCK - 1], 'a');
	EQUAL(pwrite(direct, memset(block, 'b', BLOCK), BLOCK, 0), BLOCK);
	TRUE(is_filled(cached, 0, BLOCK, 'b'));
}

CHECK(files_and_folders_can_be_synced)
{
	const int fd = open_new("f", "abc");

	OK(fsync(fd));
	OK(fdatasync(fd));
	OK(fsync(OK(open("f", O_RDONLY))));
	OK(fsync(OK(open(".", O_RDONLY))));
	OK(syncfs(fd));
}

CHECK(fallocate_reserves_space_and_keeps_content)
{
	const int fd = open_new("f", "a");

	OK(fallocate(fd, 0, 0, BLOCK));
	EQUAL(status("f").st_size, BLOCK);
	TRUE(status("f").st_blocks >= (long)BLOCK / 512);
	TRUE(is_filled(fd, 0, 1, 'a'));
	TRUE(is_filled(fd, 1, BLOCK - 1, 0));
	FAILS(EINVAL, fallocate(fd, 0, 0, 0));
	FAILS(EBADF, fallocate(OK(open("f", O_RDONLY)), 0, 0, 1));
}

CHECK(fallocate_can_keep_the_size)
{
	OK(fallocate(open_new("f", "abc"), FALLOC_FL_KEEP_SIZE, 0, BLOCK));
	TRUE(holds("f", "abc"));
}

CHECK(fallocate_punches_holes)
{
	const int fd = open_new("f", repeated("a", 3 * BLOCK));

	OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2 * BLOCK));
	EQUAL(status("f").st_size, 3 * BLOCK);
	TRUE(is_filled(fd, 0, 1, 'a'));
	TRUE(is_filled(fd, 1, 2 * BLOCK, 0));
	TRUE(is_filled(fd, 2 * BLOCK + 1, BLOCK - 1, 'a'));
}

CHECK(fallocate_zeroes_a_range)
{
	const int fd = open_new("f", "abc");

	OK(fallocate(fd, FALLOC_FL_ZERO_RANGE, 1, BLOCK));
	EQUAL(status("f").st_size, BLOCK + 1);
	TRUE(is_filled(fd, 0, 1, 'a'));
	TRUE(is_filled(fd, 1, BLOCK, 0));
}

CHECK(lseek_finds_holes_and_data)
{
	const int fd = open_new("f", repeated("a", BLOCK));

	EQUAL(pwrite(fd, "b", 1, 4 * MiB), 1);
	EQUAL(lseek(fd, 0, SEEK_DATA), 0);
	EQUAL(lseek(fd, 0, SEEK_HOLE), BLOCK);
	EQUAL(lseek(fd, BLOCK, SEEK_DATA), 4 * MiB);
	EQUAL(lseek(fd, 4 * MiB, SEEK_HOLE), 4 * MiB + 1);
	FAILS(ENXIO, lseek(fd, 4 * MiB + 1, SEEK_DATA));
	FAILS(ENXIO, lseek(fd, 4 * MiB + 1, SEEK_HOLE));
}

CHECK(a_shared_mapping_and_its_file_agree)
{
	const int fd = open_new("f", "abc");
	char *bytes = map(fd, 3, MAP_SHARED);

	bytes[0] = 'X';
	TRUE(is_filled(fd, 0, 1, 'X'));
	EQUAL(pwrite(fd, "Y", 1, 1), 1);
	EQUAL(strcmp(bytes, "XYc"), 0);
	OK(msync(bytes, 3, MS_SYNC));
	OK(munmap(bytes, 3));
	TRUE(holds("f", "XYc"));
}

CHECK(a_mapping_outlasts_its_descriptor_and_name)
{
	const int fd = open_new("f", "abc");
	char *bytes = map(fd, 3, MAP_SHARED);

	OK(close(fd));
	OK(link("f", "g"));
	OK(unlink("f"));
	bytes[1] = 'X';
	OK(munmap(bytes, 3));
	TRUE(holds("g", "aXc"));
}

CHECK(a_mapping_of_a_file_open_for_appending_writes_in_place)
{
	put("f", "abc");

	char *bytes = map(OK(open("f", O_RDWR | O_APPEND)), 3, MAP_SHARED);
	bytes[0] = 'X';
	OK(munmap(bytes, 3));
	TRUE(holds("f", "Xbc"));
}

CHECK(a_private_mapping_leaves_its_file_alone)
{
	put("f", "abc");

	const int fd = OK(open("f", O_RDONLY));
	char *bytes = map(fd, 3, MAP_PRIVATE);
	bytes[0] = 'X';
	EQUAL(strcmp(bytes, "Xbc"), 0);
	OK(munmap(bytes, 3));
	TRUE(holds("f", "abc"));
	FAILS(EACCES, (long)mmap(NULL, 3, PROT_WRITE, MAP_SHARED, fd, 0));
}

static void write_in_shared_mapping(void)
{
	map(OK(open("f", O_RDWR)), 3, MAP_SHARED)[2] = 'X';
}

CHECK(processes_share_a_mapping)
{
	const char *bytes = map(open_new("f", "abc"), 3, MAP_SHARED);

	EQUAL(bytes[2], 'c');
	in_child(write_in_shared_mapping);
	EQUAL(bytes[2], 'X');
}

CHECK(a_mapping_beyond_the_end_gives_sigbus)
{
	put("f", "");
	EQUAL(fatal_signal_of(write_in_shared_mapping), SIGBUS);
}
