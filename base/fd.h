/* Owned file descriptors, and whole reads and writes. Failures here set errno and return -1. */
#pragma once

#include <errno.h>
#include <sys/types.h>
#include <unistd.h>

#include "base/util.h"

static inline void fd_drop(int *fd)
{
	int saved_errno = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved_errno;
}

static inline int fd_take(int *fd)
{
	int owned = *fd;

	*fd = -1;
	return owned;
}

#define scoped_fd scoped(fd_drop) int

/* Fails with ENODATA if the file ends first. */
must_check int pread_all(int fd, void *buffer, size_t len, off_t offset);
must_check int pwrite_all(int fd, const void *buffer, size_t len, off_t offset);
must_check int write_all(int fd, const void *buffer, size_t len);

/* Makes a range read as zeros, and frees its space. EOPNOTSUPP: write the zeros instead. */
must_check int fd_punch_hole(int fd, uint64_t offset, uint64_t len);

int fd_set_nonblocking(int fd);
/* Makes sure that 0, 1 and 2 are taken, so that no file of ours is mistaken for one of them. */
int fd_reserve_stdio(void);

/* A drive locks the whole file and a snapshot its first byte, so they can be told apart. */
enum lock_purpose { LOCK_DRIVE, LOCK_SNAPSHOT };

/* Takes (F_RDLCK, F_WRLCK) or drops (F_UNLCK) a lock that lasts as long as the open file. */
int fd_lock(int fd, short type, enum lock_purpose purpose);
bool fd_is_locked_as_drive(int fd);

int event_create(void);
void event_signal(int fd);
/* Resets an eventfd or a timerfd. */
void event_clear(int fd);

/*
 * Opens a pipe or terminal afresh and non-blocking, so that the flag does not reach the other
 * processes that share @fd. Fails for any other kind of file, and where /proc is not mounted.
 */
int fd_reopen_nonblocking(int fd, int access);
