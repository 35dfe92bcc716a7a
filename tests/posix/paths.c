/* Names, paths and their limits, for every call that takes one. */
#include <sys/statvfs.h>

#include "tests/posix/check.h"

static void expect_every_call_to_fail(int errnum, const char *path)
{
	FAILS(errnum, open(path, O_RDONLY));
	FAILS(errnum, creat(path, 0644));
	FAILS(errnum, lstat(path, &(struct stat){ 0 }));
	FAILS(errnum, mkdir(path, 0755));
	FAILS(errnum, mkfifo(path, 0644));
	FAILS(errnum, rmdir(path));
	FAILS(errnum, unlink(path));
	FAILS(errnum, symlink("f", path));
	FAILS(errnum, readlink(path, &(char){ 0 }, 1));
	FAILS(errnum, link("f", path));
	FAILS(errnum, link(path, "new"));
	FAILS(errnum, rename("f", path));
	FAILS(errnum, rename(path, "new"));
	FAILS(errnum, chmod(path, 0644));
	FAILS(errnum, chown(path, -1, -1));
	FAILS(errnum, truncate(path, 0));
	FAILS(errnum, utimensat(AT_FDCWD, path, NULL, 0));
}

CHECK(a_missing_folder_gives_enoent)
{
	put("f", "");
	expect_every_call_to_fail(ENOENT, "missing/x");
	expect_every_call_to_fail(ENOENT, "");
}

CHECK(a_file_within_a_path_gives_enotdir)
{
	put("f", "");
	expect_every_call_to_fail(ENOTDIR, "f/x");
}

CHECK(a_loop_of_links_gives_eloop)
{
	put("f", "");
	OK(symlink("a", "b"));
	OK(symlink("b", "a"));
	expect_every_call_to_fail(ELOOP, "a/x");
}

CHECK(a_closed_folder_gives_eacces)
{
	put("f", "");
	give("f", 0666);
	OK(mkdir("d", 0755));
	put("d/x", "");
	OK(chmod("d", 0666));
	become(OWNER);
	expect_every_call_to_fail(EACCES, "d/x");
}

CHECK(a_long_name_or_path_gives_enametoolong)
{
	put("f", "");
	expect_every_call_to_fail(ENAMETOOLONG, repeated("n", NAME_MAX + 1));
	expect_every_call_to_fail(ENAMETOOLONG, repeated("./", PATH_MAX));
}

CHECK(the_longest_name_works)
{
	const char *first = repeated("a", NAME_MAX), *second = repeated("b", NAME_MAX);

	EQUAL(pathconf(".", _PC_NAME_MAX), NAME_MAX);
	put(first, "abc");
	OK(link(first, second));
	OK(unlink(first));
	OK(rename(second, first));
	OK(symlink(first, second));
	TRUE(holds(second, "abc"));
	OK(unlink(second));
	OK(mkdir(second, 0755));
	OK(rmdir(second));
}

CHECK(the_longest_path_works)
{
	char *path = repeated(xasprintf("%s/", repeated("d", 199)), PATH_MAX - 1);

	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		OK(mkdir(path, 0755));
	}
	put(path, "abc");
	TRUE(holds(path, "abc"));
	OK(unlink(path));
}

CHECK(folders_nest_beyond_the_longest_path)
{
	const char *name = repeated("d", NAME_MAX);

	for (int depth = 0; depth < 2 * PATH_MAX / NAME_MAX; depth++) {
		OK(mkdir(name, 0755));
		OK(chdir(name));
	}
	put("f", "abc");
	OK(rename("f", "g"));
	TRUE(holds("g", "abc"));
}

CHECK(a_name_may_have_any_byte)
{
	char name[NAME_MAX + 1] = "";

	for (int byte = 1, len = 0; byte <= UCHAR_MAX; byte++) {
		if (byte != '/')
			name[len++] = (char)byte;
	}

	const char *names[] = {
		name, " ", "...", "-", "a\\b", "x.", "x", "X", "\u00e9", "e\u0301"
	};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		put(names[i], names[i]);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		TRUE(holds(names[i], names[i]));
}

CHECK(dots_name_a_folder_and_its_parent)
{
	OK(mkdir("d", 0755));
	EQUAL(status("d/.").st_ino, status("d").st_ino);
	EQUAL(status("d//..").st_ino, status(".").st_ino);
	TRUE(status("d").st_ino != status(".").st_ino);
	EQUAL(status("d").st_dev, status(".").st_dev);
}

CHECK(statfs_describes_the_space)
{
	struct statvfs by_path, by_fd;

	OK(statvfs(".", &by_path));
	OK(fstatvfs(open_new("f", ""), &by_fd));
	TRUE(by_path.f_bsize >= 512 && by_path.f_frsize >= 512);
	TRUE(by_path.f_bavail > 0);
	TRUE(by_path.f_bavail <= by_path.f_bfree && by_path.f_bfree <= by_path.f_blocks);
	TRUE(by_path.f_ffree <= by_path.f_files);
	EQUAL(by_path.f_flag & ST_RDONLY, 0);
	EQUAL(by_fd.f_blocks, by_path.f_blocks);
}
