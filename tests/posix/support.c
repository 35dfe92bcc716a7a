#include <grp.h>
#include <sys/wait.h>

#include "tests/posix/check.h"

void become(enum user user)
{
	OK(setresuid(ROOT, ROOT, ROOT));
	OK(setgroups(user == MEMBER, &(gid_t){ OWNER }));
	OK(setresgid(user, user, user));
	OK(setresuid(user, user, ROOT));
}

void give(const char *path, mode_t mode)
{
	OK(chown(path, OWNER, OWNER));
	OK(chmod(path, mode));
}

int open_new(const char *path, const char *text)
{
	const int fd = OK(open(path, O_RDWR | O_CREAT | O_TRUNC, 0644));

	OK(pwrite_all(fd, text, strlen(text), 0));
	return fd;
}

void put(const char *path, const char *text)
{
	OK(close(open_new(path, text)));
}

static bool reads_as(int fd, const char *text)
{
	const size_t len = strlen(text);
	scoped_heap char *content = xzalloc(len + 1);

	return OK(pread(fd, content, len + 1, 0)) == (long)len && memcmp(content, text, len) == 0;
}

bool holds(const char *path, const char *text)
{
	scoped_fd fd = OK(open(path, O_RDONLY));

	if (!reads_as(fd, text))
		return false;
	OK(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
	EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	return reads_as(fd, text);
}

static struct stat status_at(int dir, const char *path, int flags)
{
	struct stat cached;
	struct statx fresh;

	OK(fstatat(dir, path, &cached, flags));
	OK(statx(dir, path, flags | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &fresh));
	EQUAL(cached.st_ino, fresh.stx_ino);
	EQUAL(cached.st_mode, fresh.stx_mode);
	EQUAL(cached.st_nlink, fresh.stx_nlink);
	EQUAL(cached.st_uid, fresh.stx_uid);
	EQUAL(cached.st_gid, fresh.stx_gid);
	EQUAL(cached.st_size, fresh.stx_size);
	EQUAL(cached.st_mtim.tv_sec, fresh.stx_mtime.tv_sec);
	EQUAL(cached.st_mtim.tv_nsec, fresh.stx_mtime.tv_nsec);
	return cached;
}

struct stat status(const char *path)
{
	return status_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW);
}

struct stat status_of_fd(int fd)
{
	return status_at(fd, "", AT_EMPTY_PATH);
}

mode_t permissions(const char *path)
{
	return status(path).st_mode & ALLPERMS;
}

bool exists(const char *path)
{
	if (lstat(path, &(struct stat){ 0 }) == 0)
		return true;
	EQUAL(errno, ENOENT);
	return false;
}

char *repeated(const char *unit, size_t len)
{
	char *text = xzalloc(len + 1);

	for (size_t i = 0; i < len; i++)
		text[i] = unit[i % strlen(unit)];
	return text;
}

pid_t start_child(void (*run)(void))
{
	const pid_t pid = OK(fork());

	if (pid == 0) {
		run();
		_exit(0);
	}
	return pid;
}

static int outcome_of(pid_t pid)
{
	int outcome;

	OK(waitpid(pid, &outcome, 0));
	return outcome;
}

void await_child(pid_t pid)
{
	EQUAL(outcome_of(pid), 0);
}

void in_child(void (*run)(void))
{
	await_child(start_child(run));
}

int fatal_signal_of(void (*run)(void))
{
	const int outcome = outcome_of(start_child(run));

	return WIFSIGNALED(outcome) ? WTERMSIG(outcome) : 0;
}
