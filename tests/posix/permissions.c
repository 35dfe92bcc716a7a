/* What modes let each user do. */
#include "tests/posix/check.h"

static void expect_allowed(bool is_allowed, int result)
{
	if (is_allowed)
		OK(result);
	else
		FAILS(EACCES, result);
}

/* Gives @user's class each set of bits in turn, and the other classes the opposite. */
static void try_each_mode(enum user user, int shift)
{
	put("f", "");
	for (mode_t bits = 0; bits <= 7; bits++) {
		become(ROOT);
		give("f", ((~bits & 7) * 0111 & ~(7 << shift)) | bits << shift);
		become(user);
		expect_allowed(bits & R_OK, open("f", O_RDONLY));
		expect_allowed(bits & W_OK, open("f", O_WRONLY));
		expect_allowed(bits >= (R_OK | W_OK), open("f", O_RDWR));
		expect_allowed(bits >= (R_OK | W_OK), open("f", O_RDONLY | O_TRUNC));
		expect_allowed(bits & W_OK, truncate("f", 0));
		expect_allowed(bits & X_OK, access("f", X_OK));
	}
}

CHECK(the_owner_has_the_first_three_bits)
{
	try_each_mode(OWNER, 6);
}

CHECK(the_group_has_the_middle_three_bits)
{
	try_each_mode(MEMBER, 3);
}

CHECK(others_have_the_last_three_bits)
{
	try_each_mode(STRANGER, 0);
}

CHECK(root_needs_no_permissions)
{
	OK(mkdir("d", 0));
	put("d/f", "old");
	give("d/f", 0);
	give("d", 0);
	put("d/f", "new");
	TRUE(holds("d/f", "new"));
	OK(truncate("d/f", 1));
	FAILS(EACCES, access("d/f", X_OK));
	OK(open("d", O_RDONLY));
	OK(rename("d/f", "d/g"));
	OK(unlink("d/g"));
}

CHECK(a_descriptor_outlasts_its_permissions)
{
	become(OWNER);

	const int fd = open_new("f", "abc");
	OK(chmod("f", 0));
	EQUAL(pwrite(fd, "d", 1, 3), 1);
	OK(ftruncate(fd, 2));
	EQUAL(read(fd, (char[4]){ 0 }, 4), 2);
}

CHECK(changing_names_needs_a_writable_folder)
{
	OK(mkdir("d", 0755));
	OK(mkdir("d/e", 0777));
	put("d/f", "");
	put("g", "");
	give("g", 0666);
	give("d/f", 0666);
	give("d", 0555);
	become(OWNER);
	FAILS(EACCES, creat("d/new", 0644));
	FAILS(EACCES, mkdir("d/new", 0755));
	FAILS(EACCES, mkfifo("d/new", 0644));
	FAILS(EACCES, symlink("f", "d/new"));
	FAILS(EACCES, link("g", "d/new"));
	FAILS(EACCES, rename("g", "d/new"));
	FAILS(EACCES, rename("d/f", "new"));
	FAILS(EACCES, unlink("d/f"));
	FAILS(EACCES, rmdir("d/e"));
	put("d/f", "the file itself is writable");
}

CHECK(removing_a_file_needs_no_permission_on_it)
{
	put("f", "");
	give("f", 0);
	become(STRANGER);
	OK(rename("f", "g"));
	OK(unlink("g"));
}

CHECK(listing_and_searching_are_separate_permissions)
{
	OK(mkdir("d", 0755));
	put("d/f", "abc");
	give("d", 0741);
	become(STRANGER);
	FAILS(EACCES, open("d", O_RDONLY));
	TRUE(holds("d/f", "abc"));
	become(MEMBER);
	OK(open("d", O_RDONLY));
	FAILS(EACCES, open("d/f", O_RDONLY));
	FAILS(EACCES, chdir("d"));
}

CHECK(moving_a_folder_to_another_parent_needs_it_writable)
{
	OK(mkdir("d", 0755));
	OK(mkdir("to", 0777));
	become(STRANGER);
	FAILS(EACCES, rename("d", "to/d"));
	OK(rename("d", "e"));
}

CHECK(a_sticky_folder_protects_the_files_of_others)
{
	OK(chmod(".", 01777));
	put("f", "");
	OK(mkdir("d", 0777));
	OK(mkdir("open", 0777));
	put("open/g", "");
	give("f", 0666);
	become(STRANGER);
	FAILS(EPERM, unlink("f"));
	FAILS(EPERM, rmdir("d"));
	FAILS(EPERM, rename("f", "open/f"));
	FAILS(EPERM, rename("open/g", "f"));
	become(OWNER);
	OK(rename("f", "g"));
	OK(unlink("g"));
}

CHECK(the_owner_of_a_sticky_folder_removes_any_file)
{
	give(".", 01777);
	put("f", "");
	become(OWNER);
	OK(unlink("f"));
}

CHECK(only_the_owner_chooses_a_time)
{
	const struct timespec times[] = { { LONG_AGO }, { LONG_AGO } };

	put("f", "");
	give("f", 0464);
	become(STRANGER);
	FAILS(EACCES, utimensat(AT_FDCWD, "f", NULL, 0));
	become(MEMBER);
	OK(utimensat(AT_FDCWD, "f", NULL, 0));
	FAILS(EPERM, utimensat(AT_FDCWD, "f", times, 0));
	become(OWNER);
	OK(utimensat(AT_FDCWD, "f", times, 0));
	EQUAL(status("f").st_mtime, LONG_AGO);
}
