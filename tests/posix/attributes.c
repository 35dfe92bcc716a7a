/* Modes, owners and extended attributes, as they are set and inherited. */
#include <sys/xattr.h>

#include "tests/posix/check.h"

CHECK(chmod_sets_each_permission_bit)
{
	put("f", "");
	OK(mkdir("d", 0755));
	OK(mkfifo("p", 0644));
	for (mode_t bit = S_ISVTX; bit; bit >>= 1) {
		OK(chmod("f", bit));
		OK(chmod("d", bit));
		OK(chmod("p", bit));
		EQUAL(status("f").st_mode, S_IFREG | bit);
		EQUAL(status("d").st_mode, S_IFDIR | bit);
		EQUAL(status("p").st_mode, S_IFIFO | bit);
	}
}

CHECK(chmod_follows_a_symbolic_link)
{
	put("f", "");
	OK(symlink("f", "l"));
	OK(chmod("l", 0600));
	EQUAL(permissions("f"), 0600);
	EQUAL(permissions("l"), 0777);
}

CHECK(only_the_owner_changes_a_mode)
{
	put("f", "");
	give("f", 0666);
	become(MEMBER);
	FAILS(EPERM, chmod("f", 0777));
	become(OWNER);
	OK(chmod("f", 0400));
	EQUAL(permissions("f"), 0400);
}

CHECK(a_file_keeps_set_id_bits)
{
	OK(creat("f", 06755));
	EQUAL(permissions("f"), 06755);
	OK(chmod("f", 04711));
	EQUAL(permissions("f"), 04711);
	OK(chmod("f", 02711));
	EQUAL(permissions("f"), 02711);
}

CHECK(a_folder_keeps_set_id_bits)
{
	OK(mkdir("d", 0755));
	OK(chmod("d", 02755));
	EQUAL(permissions("d"), 02755);
	OK(chmod("d", 0755));
	EQUAL(permissions("d"), 0755);
}

CHECK(a_users_write_or_truncation_clears_set_id_bits)
{
	put("f", "");
	give("f", 06777);
	become(STRANGER);
	EQUAL(write(OK(open("f", O_WRONLY)), "a", 1), 1);
	EQUAL(permissions("f"), 0777);
	become(ROOT);
	give("f", 06777);
	become(STRANGER);
	OK(truncate("f", 5));
	EQUAL(permissions("f"), 0777);
	become(ROOT);
	give("f", 06777);
	become(STRANGER);
	OK(open("f", O_WRONLY | O_TRUNC));
	EQUAL(permissions("f"), 0777);
}

CHECK(roots_write_keeps_set_id_bits)
{
	const int fd = open_new("f", "");

	give("f", 06755);
	EQUAL(write(fd, "abc", 3), 3);
	OK(ftruncate(fd, 1));
	OK(close(fd));
	EQUAL(permissions("f"), 06755);
}

CHECK(chown_clears_set_id_bits_of_files_only)
{
	put("f", "");
	OK(mkdir("d", 0755));
	OK(chmod("f", 06755));
	OK(chmod("d", 02755));
	OK(chown("f", OWNER, OWNER));
	OK(chown("d", OWNER, OWNER));
	EQUAL(permissions("f"), 0755);
	EQUAL(permissions("d"), 02755);
}

CHECK(only_a_member_of_the_group_sets_set_gid)
{
	OK(mkdir("d", 0755));
	OK(chown("d", OWNER, STRANGER));
	become(OWNER);
	OK(chmod("d", 02755));
	EQUAL(permissions("d"), 0755);
}

static void expect_owner(const char *path, uid_t user, gid_t group)
{
	const struct stat st = status(path);

	EQUAL(st.st_uid, user);
	EQUAL(st.st_gid, group);
}

static void make_each_type(void)
{
	put("f", "");
	OK(mkdir("d", 0755));
	OK(symlink("f", "l"));
	OK(mkfifo("p", 0644));
	OK(mknod("s", S_IFSOCK | 0644, 0));
}

static void expect_owner_of_each_type(uid_t user, gid_t group)
{
	for (const char *name = "fdlps"; *name; name++)
		expect_owner((char[]){ *name, '\0' }, user, group);
}

CHECK(new_files_belong_to_their_creator)
{
	become(STRANGER);
	make_each_type();
	expect_owner_of_each_type(STRANGER, STRANGER);
}

CHECK(root_gives_files_away)
{
	make_each_type();
	for (const char *name = "fdlps"; *name; name++)
		OK(lchown((char[]){ *name, '\0' }, 123456, 654321));
	expect_owner_of_each_type(123456, 654321);
	OK(chown("l", MEMBER, -1));
	expect_owner("f", MEMBER, 654321);
	OK(chown("l", -1, STRANGER));
	expect_owner("f", MEMBER, STRANGER);
	expect_owner("l", 123456, 654321);
}

CHECK(owners_follow_links_and_renames)
{
	put("a", "");
	give("a", 0640);
	OK(link("a", "b"));
	OK(rename("a", "c"));
	OK(chown("c", -1, -1));
	expect_owner("b", OWNER, OWNER);
	expect_owner("c", OWNER, OWNER);
}

CHECK(a_user_cannot_give_or_take_a_file)
{
	put("f", "");
	give("f", 0666);
	become(OWNER);
	FAILS(EPERM, chown("f", STRANGER, -1));
	FAILS(EPERM, chown("f", -1, STRANGER));
	OK(chown("f", OWNER, OWNER));
	become(STRANGER);
	FAILS(EPERM, chown("f", STRANGER, -1));
	FAILS(EPERM, chown("f", -1, STRANGER));
}

CHECK(an_owner_chooses_among_their_groups)
{
	become(MEMBER);
	put("f", "");
	OK(chown("f", -1, OWNER));
	expect_owner("f", MEMBER, OWNER);
}

CHECK(a_set_gid_folder_passes_on_its_group)
{
	OK(chown(".", -1, MEMBER));
	OK(chmod(".", 02777));
	become(OWNER);
	make_each_type();
	expect_owner_of_each_type(OWNER, MEMBER);
}

CHECK(a_set_gid_folder_passes_its_bit_to_folders_only)
{
	give(".", 02777);
	become(OWNER);
	make_each_type();
	EQUAL(permissions("d"), 02755);
	EQUAL(permissions("f"), 0644);
}

CHECK(extended_attributes_are_kept)
{
	char text[16] = "";

	put("f", "");
	OK(setxattr("f", "user.colour", "red", 3, 0));
	EQUAL(getxattr("f", "user.colour", text, sizeof(text)), 3);
	EQUAL(strcmp(text, "red"), 0);
	EQUAL(listxattr("f", text, sizeof(text)), sizeof("user.colour"));
	OK(removexattr("f", "user.colour"));
	FAILS(ENODATA, getxattr("f", "user.colour", text, sizeof(text)));
}
