#include "tests/fuzz/files/slow_calls.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/wrap.h"

#define HIGH_FD 512 /* above those that the rig counts */

static bool has_inotify;
static int inotify = -1, removed_watches, last_watch;

void inotify_reset(bool is_available)
{
	uint64_t events[512];

	has_inotify = is_available;
	while (removed_watches < last_watch)
		inotify_rm_watch(inotify, ++removed_watches);
	while (read(inotify, events, sizeof(events)) > 0)
		continue;
}

/* Closing an instance takes milliseconds, so all servers get the same one. */
WRAP(int, inotify_init1, int flags)
{
	if (inotify < 0) {
		scoped_fd fd = REAL(inotify_init1)(flags);

		inotify = fcntl(fd, F_DUPFD, HIGH_FD);
		require_ok(inotify);
	}
	return has_inotify ? dup(inotify) : -1;
}

WRAP(int, inotify_add_watch, int fd, const char *path, uint32_t mask)
{
	const int watch = REAL(inotify_add_watch)(fd, path, mask);

	last_watch = watch > last_watch ? watch : last_watch;
	return watch;
}

WRAP(int, fsync, int fd)
{
	return 0;
}

WRAP(int, fdatasync, int fd)
{
	return 0;
}

WRAP(int, syncfs, int fd)
{
	return 0;
}
