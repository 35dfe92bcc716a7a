/* Setting times, and which calls change which of them. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "tests/posix/check.h"

#define TICK_US 25000 /* more than a step of the clock that either kernel stamps files with */
#define NOW_WITHIN_S 600

enum { MODIFIED = 1, CHANGED = 2 };

/* Expects @call to change exactly these of the times of @path. */
#define CHANGES(times, path, call)                          \
	do {                                                \
		const struct stat before = aged(path);      \
		OK(call);                                   \
		EQUAL(changes_since(&before, path), times); \
	} while (0)

static void set_times(const char *path, struct timespec accessed, struct timespec modified)
{
	OK(utimensat(AT_FDCWD, path, (struct timespec[]){ accessed, modified },
		     AT_SYMLINK_NOFOLLOW));
}

static struct stat aged(const char *path)
{
	set_times(path, (struct timespec){ LONG_AGO }, (struct timespec){ LONG_AGO });

	const struct stat st = status(path);
	usleep(TICK_US);
	return st;
}

static bool is_same(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool is_now(time_t seconds)
{
	return labs(seconds - time(NULL)) < NOW_WITHIN_S;
}

static int changes_since(const struct stat *before, const char *path)
{
	const struct stat after = status(path);

	return (is_same(before->st_mtim, after.st_mtim) ? 0 : MODIFIED) |
	       (is_same(before->st_ctim, after.st_ctim) ? 0 : CHANGED);
}

CHECK(a_new_file_has_the_present_time)
{
	put("f", "");
	TRUE(is_now(status("f").st_atime));
	TRUE(is_now(status("f").st_mtime));
	TRUE(is_now(status("f").st_ctime));
}

CHECK(times_are_set_to_the_nanosecond_on_each_type)
{
	static const char *const names[] = { "f", "d", "l", "p" };

	put("f", "");
	OK(mkdir("d", 0755));
	OK(symlink("f", "l"));
	OK(mkfifo("p", 0644));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		set_times(names[i], (struct timespec){ i, 1 }, (struct timespec){ i, 999999999 });
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		TRUE(is_same(status(names[i]).st_atim, (struct timespec){ i, 1 }));
		TRUE(is_same(status(names[i]).st_mtim, (struct timespec){ i, 999999999 }));
	}
}

CHECK(times_reach_before_1970_and_after_2106)
{
	put("f", "");
	set_times("f", (struct timespec){ -LONG_AGO }, (struct timespec){ 5L * LONG_AGO });
	EQUAL(status("f").st_atime, -LONG_AGO);
	EQUAL(status("f").st_mtime, 5L * LONG_AGO);
}

CHECK(a_time_can_be_left_out_or_be_now)
{
	const struct timespec now = { 0, UTIME_NOW }, omit = { 0, UTIME_OMIT };

	put("f", "");
	aged("f");
	set_times("f", now, omit);
	TRUE(is_now(status("f").st_atime));
	EQUAL(status("f").st_mtime, LONG_AGO);
	aged("f");
	set_times("f", omit, now);
	EQUAL(status("f").st_atime, LONG_AGO);
	TRUE(is_now(status("f").st_mtime));
	CHANGES(0, "f", utimensat(AT_FDCWD, "f", (struct timespec[]){ omit, omit }, 0));
	FAILS(EINVAL, utimensat(AT_FDCWD, "f", (struct timespec[]){ { 0, NS_PER_S }, now }, 0));
}

CHECK(a_time_set_after_a_write_outlasts_the_close)
{
	const int fd = open_new("f", "abc");

	OK(futimens(fd, (struct timespec[]){ { LONG_AGO }, { LONG_AGO } }));
	OK(close(fd));
	TRUE(holds("f", "abc"));
	EQUAL(status("f").st_mtime, LONG_AGO);
}

CHECK(changing_content_changes_mtime_and_ctime)
{
	const int fd = open_new("f", "abc");

	CHANGES(MODIFIED | CHANGED, "f", write(fd, "x", 1));
	CHANGES(MODIFIED | CHANGED, "f", truncate("f", 10));
	CHANGES(MODIFIED | CHANGED, "f", ftruncate(fd, 1));
	CHANGES(MODIFIED | CHANGED, "f", fallocate(fd, 0, 0, 100));
	CHANGES(MODIFIED | CHANGED, "f", open("f", O_WRONLY | O_TRUNC));
}

CHECK(truncating_an_empty_file_changes_mtime_and_ctime)
{
	const int fd = open_new("f", "");

	CHANGES(MODIFIED | CHANGED, "f", open("f", O_WRONLY | O_TRUNC));
	CHANGES(MODIFIED | CHANGED, "f", ftruncate(fd, 0));
}

static int write_through_mapping(int fd)
{
	char *bytes = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0);

	if (bytes == MAP_FAILED)
		return -1;
	*bytes = 'x';
	return msync(bytes, 1, MS_SYNC);
}

CHECK(a_write_through_a_mapping_changes_mtime_and_ctime)
{
	const int fd = open_new("f", "abc");

	CHANGES(MODIFIED | CHANGED, "f", write_through_mapping(fd));
}

CHECK(changing_attributes_changes_only_ctime)
{
	put("f", "");
	CHANGES(CHANGED, "f", chmod("f", 0600));
	CHANGES(CHANGED, "f", chmod("f", 0600));
}

CHECK(chown_changes_only_ctime)
{
	put("f", "");
	CHANGES(CHANGED, "f", chown("f", STRANGER, STRANGER));
}

CHECK(changing_a_files_names_changes_only_its_ctime)
{
	put("f", "");
	CHANGES(CHANGED, "f", link("f", "g"));
	CHANGES(CHANGED, "f", rename("g", "h"));
	CHANGES(CHANGED, "f", unlink("h"));
}

CHECK(changing_names_changes_the_folders_mtime_and_ctime)
{
	OK(mkdir("to", 0755));
	CHANGES(MODIFIED | CHANGED, ".", creat("f", 0644));
	CHANGES(MODIFIED | CHANGED, ".", mkdir("d", 0755));
	CHANGES(MODIFIED | CHANGED, ".", mkfifo("p", 0644));
	CHANGES(MODIFIED | CHANGED, ".", symlink("f", "l"));
	CHANGES(MODIFIED | CHANGED, ".", link("f", "g"));
	CHANGES(MODIFIED | CHANGED, ".", rename("g", "to/g"));
	CHANGES(MODIFIED | CHANGED, ".", rename("to/g", "h"));
	CHANGES(MODIFIED | CHANGED, ".", unlink("h"));
	CHANGES(MODIFIED | CHANGED, ".", rmdir("d"));
}

CHECK(reading_and_failing_change_neither_mtime_nor_ctime)
{
	const int fd = open_new("f", "abc");

	CHANGES(0, "f", read(fd, &(char){ 0 }, 1));
	CHANGES(0, "f", write(fd, "", 0));
	CHANGES(0, "f", close(OK(open("f", O_RDWR))));
	CHANGES(0, ".", open("f", O_WRONLY | O_CREAT | O_TRUNC, 0644));
	CHANGES(0, ".", mkdir("f", 0755) < 0 ? 0 : -1);
	CHANGES(0, "f", link("f", "f") < 0 ? 0 : -1);
}

/* A sandbox's disk is mounted without access times, so this asks for them in a mount of its own. */
CHECK(each_read_changes_atime)
{
	OK(unshare(CLONE_NEWNS));
	OK(mkdir("d", 0755));
	OK(mount("d", "d", NULL, MS_BIND, NULL));
	OK(mount(NULL, "d", NULL, MS_REMOUNT | MS_BIND | MS_STRICTATIME, NULL));

	/* The first read may reach a host, and then the options of the host's mount decide. */
	const int fd = open_new("d/f", "abc");
	EQUAL(read(fd, &(char){ 0 }, 1), 1);

	const struct stat before = status("d/f");
	usleep(TICK_US);
	EQUAL(read(fd, &(char){ 0 }, 1), 1);
	TRUE(!is_same(status("d/f").st_atim, before.st_atim));
}
