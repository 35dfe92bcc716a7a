/* Named locks, by which the processes of one store exclude each other. */
#include <fcntl.h>
#include <string.h>
#include <xxhash.h>

#include "base/fd.h"
#include "sandbox/store/files.h"

/* Each lock is a byte of one empty file, so none leaves a file behind. */
static struct flock lock_range(const char *name)
{
	return (struct flock){ .l_type = F_WRLCK,
			       .l_start = (off_t)(XXH64(name, strlen(name), 0) >> 2),
			       .l_len = 1 };
}

int store_lock(const char *name, struct err *e)
{
	struct flock lock = lock_range(name);
	scoped_fd home = store_open(".", e);

	if (home < 0)
		return -1;

	scoped_fd fd = openat(home, "lock", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &lock)) < 0)
		return fail_errno(e, "lock the store");
	return fd_take(&fd);
}

bool store_is_locked(const char *name)
{
	struct flock lock = lock_range(name);
	scoped_heap char *path = store_path("lock");
	scoped_fd fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;

	if (path && fd < 0 && errno == ENOENT)
		return false;
	return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

/* The kernel names any one lock in a range, so the ranges on both sides of it are asked too. */
void each_lock(int fd, off_t from, off_t to, void (*add)(void *sum, uint64_t len), void *sum)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = from, .l_len = to - from };

	if (from >= to || fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK ||
	    !lock.l_len)
		return;
	add(sum, lock.l_len);
	each_lock(fd, from, lock.l_start, add, sum);
	each_lock(fd, lock.l_start + lock.l_len, to, add, sum);
}
