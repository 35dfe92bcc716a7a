#include "tests/fuzz/files/calls.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/fuzz/files/host.h"
#include "tests/fuzz/files/process.h"
#include "tests/fuzz/files/script.h"
#include "tests/fuzz/rig/faults.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/wrap.h"

#define OWN_FDS "/proc/self/fd/"
#define DISK_SIZE (2 * MiB)

enum { ELSEWHERE = -1, IN_MEMORY = -2 };

static bool is_watching;
static unsigned changed_mounts;
static struct plan {
	uint8_t kind;
	bool is_paused;
	unsigned calls_left;
} plan;

void faults_reset(void)
{
	plan = (struct plan){ 0 };
	changed_mounts = 0;
}

bool calls_watch(bool is_server)
{
	const bool was = is_watching;

	is_watching = is_server;
	return was;
}

void calls_plan_interruption(struct input *in)
{
	plan.kind = take_u8(in) % INTERRUPTIONS;
	plan.calls_left = 1 + take_u8(in) % 32;
}

void calls_pause_interruption(bool is_paused)
{
	plan.is_paused = is_paused;
}

unsigned calls_take_changed_mounts(void)
{
	const unsigned mounts = changed_mounts;

	changed_mounts = 0;
	return mounts;
}

static int locate(const char *own_fd)
{
	const size_t len = strlen(host_sources());
	char path[PATH_MAX + 1] = "";

	require(own_fd && strncmp(own_fd, OWN_FDS, strlen(OWN_FDS)) == 0);
	require(!strchr(own_fd + strlen(OWN_FDS), '/'));
	/* Only the guest's own folders are too deep for a path. */
	if (readlink(own_fd, path, PATH_MAX) < 0)
		return errno == ENAMETOOLONG ? IN_MEMORY : ELSEWHERE;
	if (strncmp(path, "/memfd:", strlen("/memfd:")) == 0)
		return IN_MEMORY;
	if (strncmp(path, host_sources(), len) != 0 || path[len] != '/')
		return ELSEWHERE;
	return path[len + 1] - '0';
}

static int locate_fd(int fd)
{
	scoped_heap char *path = xasprintf(OWN_FDS "%d", fd);

	return locate(path);
}

int calls_mount_of(int fd)
{
	const int place = locate_fd(fd);

	return place < 0 ? -1 : place;
}

/* Returns whether the server is to see an error, if the call @may_fail. */
static bool interrupt(bool may_fail)
{
	if (!is_watching || plan.is_paused || !plan.calls_left ||
	    (plan.kind == BY_ERROR && !may_fail))
		return false;
	if (--plan.calls_left)
		return false;
	is_watching = false;
	if (plan.kind == BY_KILL) {
		process_kill();
	} else if (plan.kind == BY_SWAP) {
		process_before_host_change();
		host_swap(LIVE, "dir");
		process_after_host_change();
	}
	is_watching = true;
	return plan.kind == BY_ERROR;
}

static void require_writable(int place)
{
	require(place == LIVE || place == ONE_FILE || place == VOLUME || place == IN_MEMORY);
	if (place != IN_MEMORY)
		changed_mounts |= BIT(place);
}

/* The file is @name in the folder @fd, or @fd itself, or a path that stands for a descriptor. */
static bool may_change(int fd, const char *name)
{
	if (!is_watching)
		return true;
	if (interrupt(true) || process_is_killed()) {
		errno = EIO;
		return false;
	}
	if (fd != AT_FDCWD && name)
		require(!strchr(name, '/') && strcmp(name, "..") != 0);
	if (fd >= 0 || fd == AT_FDCWD)
		require_writable(fd == AT_FDCWD ? locate(name) : locate_fd(fd));
	return true;
}

/* A file that is too large for a save is never copied, and so costs nothing as a hole. */
static bool may_grow(int fd, uint64_t end, bool is_hole)
{
	if (is_watching && end > DISK_SIZE && !(is_hole && end > GiB)) {
		errno = ENOSPC;
		return false;
	}
	return may_change(fd, NULL);
}

static long done(long result)
{
	const int error = errno;

	interrupt(false);
	errno = error;
	return result;
}

WRAP(int, mkdirat, int dir, const char *name, mode_t mode)
{
	return may_change(dir, name) ? done(REAL(mkdirat)(dir, name, mode)) : -1;
}

WRAP(int, mknodat, int dir, const char *name, mode_t mode, dev_t device)
{
	require(!S_ISCHR(mode) && !S_ISBLK(mode));
	return may_change(dir, name) ? done(REAL(mknodat)(dir, name, mode, device)) : -1;
}

WRAP(int, symlinkat, const char *target, int dir, const char *name)
{
	return may_change(dir, name) ? done(REAL(symlinkat)(target, dir, name)) : -1;
}

WRAP(int, linkat, int from, const char *old, int dir, const char *name, int flags)
{
	if (!may_change(from, old) || !may_change(dir, name))
		return -1;
	return done(REAL(linkat)(from, old, dir, name, flags));
}

WRAP(int, unlinkat, int dir, const char *name, int flags)
{
	return may_change(dir, name) ? done(REAL(unlinkat)(dir, name, flags)) : -1;
}

WRAP(int, renameat2, int from, const char *old, int dir, const char *name, unsigned flags)
{
	if (!may_change(from, old) || !may_change(dir, name))
		return -1;
	return done(REAL(renameat2)(from, old, dir, name, flags));
}

WRAP(int, renameat, int from, const char *old, int dir, const char *name)
{
	return __wrap_renameat2(from, old, dir, name, 0);
}

WRAP(int, openat, int dir, const char *name, int flags, mode_t mode)
{
	require(!is_watching || (flags & O_EXCL) || (flags & O_TMPFILE) == O_TMPFILE);
	return may_change(dir, name) ? done(REAL(openat)(dir, name, flags, mode)) : -1;
}

/* The server has the sources by their paths, and everything else by a descriptor. */
WRAP(int, open, const char *path, int flags, mode_t mode)
{
	if (is_watching && !(flags & O_PATH)) {
		const int place = locate(path);

		require(place != ELSEWHERE && !(flags & (O_CREAT | O_TRUNC)));
		require(place != READ_ONLY || (flags & O_ACCMODE) == O_RDONLY);
	}
	return REAL(open)(path, flags, mode);
}

WRAP(long, syscall, long number, long a, long b, long c, long d, long e, long f)
{
	const long result = REAL(syscall)(number, a, b, c, d, e, f);

	return number == SYS_openat2 ? done(result) : result;
}

WRAP(int, fchmodat, int dir, const char *name, mode_t mode, int flags)
{
	return may_change(dir, name) ? done(REAL(fchmodat)(dir, name, mode, flags)) : -1;
}

WRAP(int, utimensat, int dir, const char *name, const struct timespec *times, int flags)
{
	return may_change(dir, name) ? done(REAL(utimensat)(dir, name, times, flags)) : -1;
}

WRAP(int, setxattr, const char *path, const char *name, const void *value, size_t len, int flags)
{
	return may_change(AT_FDCWD, path) ? done(REAL(setxattr)(path, name, value, len, flags)) :
					    -1;
}

WRAP(int, ftruncate, int fd, off_t len)
{
	return may_grow(fd, len, true) ? done(REAL(ftruncate)(fd, len)) : -1;
}

WRAP(int, fallocate, int fd, int mode, off_t offset, off_t len)
{
	if (!may_grow(fd, (uint64_t)offset + len, false))
		return -1;
	return done(REAL(fallocate)(fd, mode, offset, len));
}

WRAP(ssize_t, pwrite, int fd, const void *bytes, size_t len, off_t offset)
{
	return may_grow(fd, offset + len, true) ? done(REAL(pwrite)(fd, bytes, len, offset)) : -1;
}

WRAP(ssize_t, pwritev2, int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
	return may_change(fd, NULL) ? done(REAL(pwritev2)(fd, iov, count, offset, flags)) : -1;
}
