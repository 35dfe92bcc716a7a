/* Hard and symbolic links. */
#include "tests/posix/check.h"

static void expect_link_to(const char *target)
{
	char text[PATH_MAX] = "";

	OK(symlink(target, "l"));
	EQUAL(readlink("l", text, sizeof(text)), strlen(target));
	EQUAL(strcmp(text, target), 0);
	EQUAL(status("l").st_mode, S_IFLNK | 0777);
	EQUAL(status("l").st_size, strlen(target));
	OK(unlink("l"));
}

CHECK(hard_links_are_one_file)
{
	put("a", "old");
	OK(mkdir("d", 0755));
	OK(link("a", "d/b"));
	EQUAL(status("a").st_ino, status("d/b").st_ino);
	TRUE(holds("a", "old"));
	put("d/b", "newer");
	OK(chmod("d/b", 0600));
	TRUE(holds("a", "newer"));
	EQUAL(permissions("a"), 0600);
}

CHECK(hard_links_are_counted)
{
	put("a", "abc");
	OK(link("a", "b"));
	OK(link("b", "c"));
	EQUAL(status("a").st_nlink, 3);
	OK(unlink("a"));
	EQUAL(status("b").st_nlink, 2);
	OK(unlink("c"));
	EQUAL(status("b").st_nlink, 1);
	TRUE(holds("b", "abc"));
}

CHECK(a_hard_link_outlives_the_folder_of_the_first_name)
{
	OK(mkdir("d", 0755));
	put("d/a", "abc");
	OK(link("d/a", "b"));
	OK(link("d/a", "d/c"));
	OK(unlink("d/a"));
	OK(unlink("d/c"));
	OK(rmdir("d"));
	OK(chmod("b", 0600));
	TRUE(holds("b", "abc"));
}

CHECK(link_refuses_what_it_must)
{
	const int fd = open_new("gone", "");

	put("a", "");
	put("b", "");
	OK(mkdir("d", 0755));
	FAILS(EEXIST, link("a", "b"));
	FAILS(EEXIST, link("a", "d"));
	FAILS(ENOENT, link("missing", "c"));
	FAILS(EPERM, link("d", "c"));
	FAILS(EXDEV, link("a", "/dev/shm/c"));
	OK(unlink("gone"));
	FAILS(ENOENT, linkat(fd, "", AT_FDCWD, "c", AT_EMPTY_PATH));
}

CHECK(link_follows_a_symbolic_link_only_if_asked)
{
	put("f", "");
	OK(symlink("f", "l"));
	OK(link("l", "same"));
	OK(linkat(AT_FDCWD, "l", AT_FDCWD, "followed", AT_SYMLINK_FOLLOW));
	EQUAL(status("same").st_ino, status("l").st_ino);
	EQUAL(status("followed").st_ino, status("f").st_ino);
}

CHECK(a_fifo_can_have_hard_links)
{
	OK(mkfifo("p", 0644));
	OK(link("p", "q"));
	EQUAL(status("p").st_nlink, 2);
	TRUE(S_ISFIFO(status("q").st_mode));
}

CHECK(a_symbolic_link_keeps_its_text)
{
	expect_link_to("missing");
	expect_link_to("./a//b/");
	expect_link_to(".");
	expect_link_to("\xff\n ");
}

CHECK(a_long_symbolic_link_works)
{
	expect_link_to(repeated("abc/", 4000));
}

CHECK(the_longest_symbolic_link_works)
{
	expect_link_to(repeated("abc/", PATH_MAX - 1));
	FAILS(ENAMETOOLONG, symlink(repeated("abc/", PATH_MAX), "l"));
}

CHECK(a_symbolic_link_may_be_absolute)
{
	expect_link_to("/dev/null");
}

CHECK(a_symbolic_link_may_lead_out_of_the_file_system)
{
	expect_link_to("../../dev/null");
}

CHECK(symbolic_links_are_followed_from_their_own_folder)
{
	OK(mkdir("d", 0755));
	put("f", "abc");
	OK(symlink("../f", "d/up"));
	OK(symlink("d", "down"));
	OK(symlink("down/up", "chain"));
	TRUE(holds("chain", "abc"));
	OK(unlink("down"));
	FAILS(ENOENT, open("chain", O_RDONLY));
	TRUE(holds("d/up", "abc"));
}

CHECK(symlink_and_readlink_refuse_what_they_must)
{
	put("f", "");
	OK(symlink("missing", "l"));
	FAILS(EEXIST, symlink("x", "f"));
	FAILS(EEXIST, symlink("x", "l"));
	FAILS(ENOENT, symlink("", "empty"));
	FAILS(EINVAL, readlink("f", &(char){ 0 }, 1));
	EQUAL(readlink("l", (char[3]){ 0 }, 3), 3);
}

CHECK(a_replaced_symbolic_link_has_its_new_target)
{
	put("a", "first");
	put("b", "second");
	OK(symlink("a", "l"));
	TRUE(holds("l", "first"));
	OK(symlink("b", "next"));
	OK(rename("next", "l"));
	TRUE(holds("l", "second"));
}
