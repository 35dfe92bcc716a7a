/* rename() and its flags. */
#include "tests/posix/check.h"

static int rename_with(const char *from, const char *to, unsigned flags)
{
	return renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
}

CHECK(rename_moves_each_type_of_file)
{
	static const char *const names[] = { "f", "d", "l", "p", "s" };

	put("f", "abc");
	OK(mkdir("d", 0700));
	OK(symlink("f", "l"));
	OK(mkfifo("p", 0600));
	OK(mknod("s", S_IFSOCK | 0600, 0));
	OK(mkdir("to", 0755));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const struct stat before = status(names[i]);
		const char *moved = xasprintf("to/%s", names[i]);

		OK(rename(names[i], moved));
		TRUE(!exists(names[i]));
		EQUAL(status(moved).st_ino, before.st_ino);
		EQUAL(status(moved).st_mode, before.st_mode);
	}
	TRUE(holds("to/l", "abc"));
}

CHECK(rename_replaces_one_name_of_a_file)
{
	put("a", "new");
	put("b", "older");
	OK(link("b", "c"));
	OK(rename("a", "b"));
	TRUE(holds("b", "new"));
	TRUE(holds("c", "older"));
	EQUAL(status("c").st_nlink, 1);
}

CHECK(a_file_that_was_replaced_while_open_is_still_itself)
{
	const int fd = open_new("b", "older");

	put("a", "new");
	OK(rename("a", "b"));
	EQUAL(pwrite(fd, "!", 1, 5), 1);
	OK(fchmod(fd, 0600));
	OK(fsync(fd));
	EQUAL(status_of_fd(fd).st_nlink, 0);
	EQUAL(status_of_fd(fd).st_size, 6);
	TRUE(holds("b", "new"));
	EQUAL(permissions("b"), 0644);
}

CHECK(an_open_file_follows_its_rename)
{
	const int fd = open_new("a", "");

	OK(rename("a", "b"));
	put("a", "other");
	EQUAL(write(fd, "abc", 3), 3);
	OK(fchmod(fd, 0600));
	TRUE(holds("b", "abc"));
	EQUAL(permissions("b"), 0600);
	TRUE(holds("a", "other"));
}

CHECK(rename_between_names_of_one_file_does_nothing)
{
	put("a", "abc");
	OK(link("a", "b"));
	OK(rename("a", "a"));
	OK(rename("a", "b"));
	EQUAL(status("a").st_nlink, 2);
	TRUE(holds("b", "abc"));
}

CHECK(rename_replaces_a_symbolic_link_and_not_its_target)
{
	put("target", "kept");
	put("a", "new");
	OK(symlink("target", "l"));
	OK(rename("a", "l"));
	TRUE(S_ISREG(status("l").st_mode));
	TRUE(holds("target", "kept"));
}

CHECK(a_moved_folder_takes_its_content_and_has_a_new_parent)
{
	OK(mkdir("a", 0755));
	OK(mkdir("b", 0755));
	OK(mkdir("a/d", 0755));
	OK(mkdir("a/d/e", 0755));
	put("a/d/e/f", "abc");

	const int inner = OK(open("a/d/e", O_PATH));
	OK(rename("a/d", "b/d"));
	EQUAL(status("a").st_nlink, 2);
	EQUAL(status("b").st_nlink, 3);
	EQUAL(status("b/d/..").st_ino, status("b").st_ino);
	OK(rmdir("a"));
	TRUE(holds("b/d/e/f", "abc"));
	OK(mkdirat(inner, "new", 0755));
	TRUE(exists("b/d/e/new"));
}

CHECK(a_folder_replaces_only_an_empty_folder)
{
	OK(mkdir("a", 0700));
	OK(mkdir("b", 0755));
	put("b/f", "");
	FAILS(ENOTEMPTY, rename("a", "b"));
	FAILS(ENOTDIR, rename("a", "b/f"));
	FAILS(EISDIR, rename("b/f", "a"));
	OK(rename("b", "a"));
	TRUE(exists("a/f"));
	EQUAL(permissions("a"), 0755);
	EQUAL(status(".").st_nlink, 3);
}

CHECK(rename_refuses_what_it_must)
{
	OK(mkdir("d", 0755));
	OK(mkdir("d/e", 0755));
	put("f", "");
	FAILS(EINVAL, rename("d", "d/e/inner"));
	FAILS(ENOTEMPTY, rename("d/e", "d"));
	FAILS(EBUSY, rename("d/.", "x"));
	FAILS(ENOENT, rename("missing", "f"));
	FAILS(ENOTDIR, rename("f", "x/"));
	FAILS(EXDEV, rename("f", "/dev/shm/f"));
	FAILS(EINVAL, rename_with("f", "d", RENAME_NOREPLACE | RENAME_EXCHANGE));
}

CHECK(rename_can_refuse_to_replace)
{
	put("a", "first");
	put("b", "second");
	FAILS(EEXIST, rename_with("a", "b", RENAME_NOREPLACE));
	OK(rename_with("a", "c", RENAME_NOREPLACE));
	TRUE(holds("b", "second"));
	TRUE(holds("c", "first"));
	TRUE(!exists("a"));
}

CHECK(rename_exchanges_files)
{
	put("a", "first");
	put("b", "second");
	FAILS(ENOENT, rename_with("a", "missing", RENAME_EXCHANGE));
	OK(rename_with("a", "b", RENAME_EXCHANGE));
	TRUE(holds("a", "second"));
	TRUE(holds("b", "first"));
	EQUAL(status("b").st_nlink, 1);
}

CHECK(rename_exchanges_a_folder_with_a_file)
{
	OK(mkdir("a", 0755));
	OK(mkdir("b", 0755));
	OK(mkdir("a/x", 0755));
	put("a/x/f", "inner");
	put("b/y", "plain");
	OK(rename_with("a/x", "b/y", RENAME_EXCHANGE));
	TRUE(holds("a/x", "plain"));
	TRUE(holds("b/y/f", "inner"));
	EQUAL(status("a").st_nlink, 2);
	EQUAL(status("b").st_nlink, 3);
}
