/* mkdir(), rmdir() and listings. */
#include <dirent.h>

#include "tests/posix/check.h"

#define MANY 150 /* with long names, they fill several replies and several of libc's buffers */

static char *name_of(int number)
{
	return xasprintf("%0240d", number);
}

static DIR *open_listing(const char *path)
{
	DIR *listing = opendir(path);

	OK(listing ? 0 : -1);
	return listing;
}

static DIR *list_many(void)
{
	for (int i = 0; i < MANY; i++)
		OK(mknod(name_of(i), S_IFREG | 0644, 0));
	return open_listing(".");
}

/* Skips the dots. Returns -1 at the end. */
static int next_number(DIR *listing)
{
	const struct dirent *entry;

	errno = 0;
	while ((entry = readdir(listing))) {
		if (entry->d_name[0] != '.')
			return (int)strtol(entry->d_name, NULL, 10);
	}
	EQUAL(errno, 0);
	return -1;
}

static int count_rest(DIR *listing)
{
	int count = 0;

	while (next_number(listing) >= 0)
		count++;
	return count;
}

CHECK(mkdir_makes_an_empty_folder)
{
	OK(mkdir("d", 0751));
	EQUAL(status("d").st_mode, S_IFDIR | 0751);
	EQUAL(count_rest(open_listing("d")), 0);
	OK(mkdir("slash/", 01777));
	EQUAL(permissions("slash"), 01777);
}

CHECK(mkdir_refuses_any_existing_name)
{
	put("f", "");
	OK(mkdir("d", 0755));
	OK(symlink("missing", "l"));
	FAILS(EEXIST, mkdir("f", 0755));
	FAILS(EEXIST, mkdir("d", 0755));
	FAILS(EEXIST, mkdir("l", 0755));
	FAILS(EEXIST, mkdir(".", 0755));
}

CHECK(a_folder_counts_its_folders_as_links)
{
	EQUAL(status(".").st_nlink, 2);
	OK(mkdir("a", 0755));
	OK(mkdir("b", 0755));
	put("f", "");
	EQUAL(status(".").st_nlink, 4);
	OK(rmdir("a"));
	EQUAL(status(".").st_nlink, 3);
}

CHECK(rmdir_takes_only_an_empty_folder)
{
	OK(mkdir("d", 0755));
	put("d/f", "");
	OK(symlink("d", "l"));
	FAILS(ENOTEMPTY, rmdir("d"));
	FAILS(ENOTDIR, rmdir("d/f"));
	FAILS(ENOTDIR, rmdir("l"));
	OK(unlink("d/f"));
	FAILS(EINVAL, rmdir("d/."));
	FAILS(ENOTEMPTY, rmdir("d/.."));
	OK(rmdir("d"));
	FAILS(ENOENT, rmdir("d"));
}

CHECK(a_removed_folder_that_is_open_stays_empty)
{
	OK(mkdir("d", 0755));

	const int dir = OK(open("d", O_RDONLY));
	OK(rmdir("d"));
	OK(mkdir("d", 0755));
	FAILS(ENOENT, openat(dir, "f", O_WRONLY | O_CREAT, 0644));
	FAILS(ENOENT, mkdirat(dir, "e", 0755));
	EQUAL(status_of_fd(dir).st_nlink, 0);
}

CHECK(a_removed_working_folder_can_be_examined)
{
	OK(mkdir("d", 0755));
	OK(chdir("d"));
	OK(rmdir("../d"));
	EQUAL(status(".").st_nlink, 0);
	EQUAL(count_rest(open_listing(".")), 0);
	OK(chdir(".."));
}

CHECK(a_listing_gives_types_and_inode_numbers)
{
	int count = 0;

	put("f", "");
	OK(mkdir("d", 0755));
	OK(symlink("f", "l"));
	OK(mkfifo("p", 0644));
	OK(mknod("s", S_IFSOCK | 0644, 0));

	DIR *listing = open_listing(".");
	for (const struct dirent *entry; (entry = readdir(listing)); count++) {
		EQUAL(entry->d_ino, status(entry->d_name).st_ino);
		EQUAL(entry->d_type, IFTODT(status(entry->d_name).st_mode));
	}
	EQUAL(count, 7);
}

CHECK(a_long_listing_has_each_name_once)
{
	DIR *listing = list_many();
	int seen[MANY] = { 0 };

	for (int number; (number = next_number(listing)) >= 0;)
		seen[number]++;
	for (int i = 0; i < MANY; i++)
		EQUAL(seen[i], 1);
}

CHECK(a_listing_can_be_read_an_entry_at_a_time)
{
	const int dir = OK(open(".", O_RDONLY));
	struct dirent64 entry;
	int count = 0;

	put("a", "");
	put("b", "");
	FAILS(EINVAL, getdents64(dir, &entry, 8));
	while (OK(getdents64(dir, &entry, 24)))
		count++;
	EQUAL(count, 4);
}

CHECK(seekdir_returns_to_a_position)
{
	DIR *listing = list_many();
	long positions[MANY];
	int numbers[MANY];

	for (int i = 0; i < MANY; i++) {
		positions[i] = telldir(listing);
		numbers[i] = next_number(listing);
	}
	for (int i = MANY - 1; i >= 0; i -= 13) {
		seekdir(listing, positions[i]);
		EQUAL(next_number(listing), numbers[i]);
	}
	for (int i = 0; i < MANY / 4; i++)
		OK(unlink(name_of(numbers[i])));
	seekdir(listing, positions[MANY / 2]);
	EQUAL(next_number(listing), numbers[MANY / 2]);
	EQUAL(count_rest(listing), MANY - MANY / 2 - 1);
}

CHECK(a_listing_shows_changes_after_a_rewind)
{
	DIR *listing = open_listing(".");

	EQUAL(count_rest(listing), 0);
	put("1", "");
	OK(mkdir("2", 0755));
	rewinddir(listing);
	EQUAL(count_rest(listing), 2);
	OK(rmdir("2"));
	OK(rename("1", "3"));
	rewinddir(listing);
	EQUAL(next_number(listing), 3);
	EQUAL(count_rest(listing), 0);
}

CHECK(deleting_while_listing_misses_nothing)
{
	DIR *listing = list_many();

	for (int number; (number = next_number(listing)) >= 0;)
		OK(unlink(name_of(number)));
	EQUAL(count_rest(open_listing(".")), 0);
}

CHECK(names_that_stay_are_listed_once_while_others_come_and_go)
{
	DIR *listing = list_many();
	int seen[MANY] = { 0 };

	EQUAL(count_rest(open_listing(".")), MANY); /* so the guest may have cached the listing */
	seen[OK(next_number(listing))]++;
	for (int i = 0; i < MANY; i += 3)
		OK(rename(name_of(i), name_of(MANY + i)));
	EQUAL(count_rest(open_listing(".")), MANY);
	for (int number; (number = next_number(listing)) >= 0;)
		seen[number % MANY]++;
	for (int i = 0; i < MANY; i++)
		TRUE(i % 3 == 0 || seen[i] == 1);
}
