/* open() and its flags, and unlink(). */
#include "tests/posix/check.h"

CHECK(create_makes_an_empty_regular_file)
{
	OK(creat("f", 0640));
	EQUAL(status("f").st_mode, S_IFREG | 0640);
	EQUAL(status("f").st_size, 0);
	EQUAL(status("f").st_nlink, 1);
}

CHECK(the_umask_applies_to_new_files)
{
	umask(027);
	OK(creat("f", 0777));
	OK(mkdir("d", 0777));
	OK(mkfifo("p", 0666));
	EQUAL(permissions("f"), 0750);
	EQUAL(permissions("d"), 0750);
	EQUAL(permissions("p"), 0640);
	umask(0);
	OK(creat("g", 0777));
	EQUAL(permissions("g"), 0777);
}

CHECK(create_keeps_an_existing_file)
{
	put("f", "old");
	OK(open("f", O_RDWR | O_CREAT, 0600));
	EQUAL(permissions("f"), 0644);
	TRUE(holds("f", "old"));
}

CHECK(exclusive_create_refuses_any_existing_name)
{
	put("f", "");
	OK(mkdir("d", 0755));
	OK(symlink("missing", "l"));
	FAILS(EEXIST, open("f", O_WRONLY | O_CREAT | O_EXCL, 0644));
	FAILS(EEXIST, open("d", O_WRONLY | O_CREAT | O_EXCL, 0644));
	FAILS(EEXIST, open("l", O_WRONLY | O_CREAT | O_EXCL, 0644));
	TRUE(!exists("missing"));
}

CHECK(create_follows_a_dangling_link)
{
	OK(symlink("target", "l"));
	put("l", "new");
	TRUE(holds("target", "new"));
}

CHECK(a_file_created_without_permissions_is_writable_through_its_descriptor)
{
	become(OWNER);

	const int fd = OK(open("f", O_RDWR | O_CREAT, 0));
	EQUAL(write(fd, "abc", 3), 3);
	OK(ftruncate(fd, 2));
	OK(close(fd));
	FAILS(EACCES, open("f", O_RDONLY));
	become(ROOT);
	TRUE(holds("f", "ab"));
}

CHECK(open_truncates)
{
	const int earlier = open_new("f", "old");

	OK(open("f", O_WRONLY | O_TRUNC));
	EQUAL(status("f").st_size, 0);
	EQUAL(read(earlier, (char[4]){ 0 }, 4), 0);
}

CHECK(appends_go_to_the_end)
{
	const int plain = open_new("f", "a");
	const int first = OK(open("f", O_WRONLY | O_APPEND));
	const int second = OK(open("f", O_WRONLY | O_APPEND));

	EQUAL(write(first, "b", 1), 1);
	EQUAL(write(second, "c", 1), 1);
	EQUAL(pwrite(plain, "d", 1, 3), 1);
	OK(lseek(first, 0, SEEK_SET));
	EQUAL(write(first, "e", 1), 1);
	EQUAL(lseek(first, 0, SEEK_CUR), 5);
	TRUE(holds("f", "abcde"));
}

CHECK(append_can_be_turned_off_and_on)
{
	put("f", "abc");

	const int fd = OK(open("f", O_WRONLY | O_APPEND));
	OK(fcntl(fd, F_SETFL, 0));
	EQUAL(write(fd, "X", 1), 1);
	OK(fcntl(fd, F_SETFL, O_APPEND));
	EQUAL(write(fd, "Y", 1), 1);
	TRUE(holds("f", "XbcY"));
}

CHECK(a_descriptor_keeps_to_its_access_mode)
{
	put("f", "abc");

	const int reader = OK(open("f", O_RDONLY)), writer = OK(open("f", O_WRONLY));
	FAILS(EBADF, write(reader, "x", 1));
	FAILS(EINVAL, ftruncate(reader, 0));
	FAILS(EBADF, read(writer, &(char){ 0 }, 1));
}

CHECK(a_write_only_descriptor_changes_part_of_an_uncached_page)
{
	const int fd = open_new("f", "abc");

	OK(fsync(fd));
	EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	OK(close(fd));
	EQUAL(pwrite(OK(open("f", O_WRONLY)), "X", 1, 1), 1);
	TRUE(holds("f", "aXc"));
}

CHECK(open_tells_folders_from_files)
{
	put("f", "");
	OK(mkdir("d", 0755));
	FAILS(EISDIR, open("d", O_WRONLY));
	FAILS(EISDIR, open("d", O_RDONLY | O_CREAT, 0644));
	FAILS(EISDIR, open("new/", O_WRONLY | O_CREAT, 0644));
	FAILS(EISDIR, read(OK(open("d", O_RDONLY)), &(char){ 0 }, 1));
	FAILS(ENOTDIR, open("f", O_RDONLY | O_DIRECTORY));
	FAILS(ENOTDIR, open("f/", O_RDONLY));
}

CHECK(open_can_refuse_or_name_a_link)
{
	put("f", "");
	OK(symlink("f", "l"));
	FAILS(ELOOP, open("l", O_RDONLY | O_NOFOLLOW));
	TRUE(S_ISLNK(status_of_fd(OK(open("l", O_PATH | O_NOFOLLOW))).st_mode));
}

CHECK(synchronous_writes_arrive)
{
	EQUAL(write(OK(open("f", O_WRONLY | O_CREAT | O_SYNC, 0644)), "a", 1), 1);
	EQUAL(write(OK(open("f", O_WRONLY | O_APPEND | O_DSYNC)), "b", 1), 1);
	TRUE(holds("f", "ab"));
}

CHECK(a_temporary_file_can_be_given_a_name)
{
	const int fd = OK(open(".", O_RDWR | O_TMPFILE, 0600));

	EQUAL(write(fd, "abc", 3), 3);
	OK(linkat(fd, "", AT_FDCWD, "f", AT_EMPTY_PATH));
	TRUE(holds("f", "abc"));
}

CHECK(many_files_can_be_open_at_once)
{
	int fds[200];

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = OK(open(xasprintf("%zu", i), O_RDWR | O_CREAT, 0644));
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		OK(ftruncate(fds[i], i));
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		EQUAL(lseek(fds[i], 0, SEEK_END), i);
}

CHECK(unlink_removes_a_name)
{
	put("f", "");
	OK(mkdir("d", 0755));
	FAILS(ENOTDIR, unlink("f/"));
	OK(unlink("f"));
	TRUE(!exists("f"));
	FAILS(ENOENT, unlink("f"));
	FAILS(EISDIR, unlink("d"));
}

CHECK(an_unlinked_file_keeps_its_content)
{
	const int fd = open_new("f", "abc");

	OK(unlink("f"));
	EQUAL(status_of_fd(fd).st_nlink, 0);
	EQUAL(pwrite(fd, "def", 3, 3), 3);
	OK(ftruncate(fd, 5));
	OK(fsync(fd));
	EQUAL(status_of_fd(fd).st_size, 5);
	OK(close(fd));
}

CHECK(an_unlinked_file_takes_new_attributes)
{
	const int fd = open_new("f", "abc");

	OK(unlink("f"));
	OK(fchmod(fd, 0600));
	OK(futimens(fd, (struct timespec[]){ { LONG_AGO }, { LONG_AGO } }));
	EQUAL(status_of_fd(fd).st_mode, S_IFREG | 0600);
	EQUAL(status_of_fd(fd).st_mtime, LONG_AGO);
}

CHECK(an_unlinked_file_opens_again_through_proc)
{
	const int fd = open_new("f", "abc");

	OK(unlink("f"));
	TRUE(holds(xasprintf("/proc/self/fd/%d", fd), "abc"));
}

CHECK(a_file_that_was_unlinked_while_open_for_reading_is_readable)
{
	char text[4] = "";

	put("f", "abc");

	const int fd = OK(open("f", O_RDONLY));
	OK(fsync(fd));
	EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	OK(unlink("f"));
	put("f", "other");
	EQUAL(read(fd, text, sizeof(text)), 3);
	EQUAL(strcmp(text, "abc"), 0);
	TRUE(status_of_fd(fd).st_ino != status("f").st_ino);
}

CHECK(an_unlinked_file_leaves_its_folder_empty)
{
	OK(mkdir("d", 0755));

	const int fd = open_new("d/f", "abc");
	OK(unlink("d/f"));
	OK(rmdir("d"));
	EQUAL(status_of_fd(fd).st_size, 3);
}

CHECK(a_name_can_be_used_again_for_another_type)
{
	put("x", "first");
	OK(unlink("x"));
	OK(mkdir("x", 0755));
	TRUE(S_ISDIR(status("x").st_mode));
	OK(rmdir("x"));
	OK(symlink("y", "x"));
	TRUE(S_ISLNK(status("x").st_mode));
	OK(unlink("x"));
	put("x", "last");
	TRUE(holds("x", "last"));
}

static void run_program(void)
{
	OK(execl("./true", "true", NULL));
}

CHECK(a_program_runs_once_it_is_closed_and_executable)
{
	const int from = OK(open("/bin/true", O_RDONLY)), to = OK(creat("true", 0644));
	static char piece[128 * KiB];

	for (long len; (len = OK(read(from, piece, sizeof(piece))));)
		OK(write_all(to, piece, len));
	FAILS(EACCES, execl("./true", "true", NULL));
	OK(fchmod(to, 0755));
	FAILS(ETXTBSY, execl("./true", "true", NULL));
	OK(close(to));
	in_child(run_program);
}
