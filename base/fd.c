#include "base/fd.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* Accounts for one call's result. Returns false if the transfer has failed. */
static bool advance(size_t *done, ssize_t result)
{
	if (result > 0)
		*done += result;
	else if (result == 0)
		errno = ENODATA;
	return result > 0 || errno == EINTR;
}

int pread_all(int fd, void *buffer, size_t len, off_t offset)
{
	for (size_t done = 0; done < len;) {
		if (!advance(&done, pread(fd, (char *)buffer + done, len - done, offset + done)))
			return -1;
	}
	return 0;
}

int pwrite_all(int fd, const void *buffer, size_t len, off_t offset)
{
	const char *bytes = buffer;

	for (size_t done = 0; done < len;) {
		if (!advance(&done, pwrite(fd, bytes + done, len - done, offset + done)))
			return -1;
	}
	return 0;
}

int write_all(int fd, const void *buffer, size_t len)
{
	for (size_t done = 0; done < len;) {
		if (!advance(&done, write(fd, (const char *)buffer + done, len - done)))
			return -1;
	}
	return 0;
}

int fd_punch_hole(int fd, uint64_t offset, uint64_t len)
{
	const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

	if (fallocate(fd, mode, (off_t)offset, (off_t)len) == 0)
		return 0;
	if (errno == EINVAL) /* a block device's sectors are larger than the range's alignment */
		errno = EOPNOTSUPP;
	return -1;
}

int fd_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0)
		return -1;
	return fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int fd_reserve_stdio(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return -1;
	}
	return 0;
}

static bool conflicts(int fd, struct flock lock)
{
	return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/*
 * The lock belongs to the open file, which a caller may have passed to two monitors. F_GETLK asks
 * on behalf of the process, and so sees the conflict even then.
 */
int fd_lock(int fd, short type, enum lock_purpose purpose)
{
	struct flock lock = { .l_type = type, .l_len = purpose == LOCK_SNAPSHOT };

	if (type != F_UNLCK && conflicts(fd, lock)) {
		errno = EAGAIN;
		return -1;
	}
	return fcntl(fd, F_OFD_SETLK, &lock);
}

bool fd_is_locked_as_drive(int fd)
{
	return conflicts(fd, (struct flock){ .l_type = F_WRLCK, .l_start = 1 });
}

int event_create(void)
{
	return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void event_signal(int fd)
{
	/* This fails only if the counter is full, and then the event is pending anyway. */
	(void)eventfd_write(fd, 1);
}

void event_clear(int fd)
{
	eventfd_t count;

	(void)eventfd_read(fd, &count);
}

int fd_reopen_nonblocking(int fd, int access)
{
	struct stat st;
	int pty_number;

	if (fstat(fd, &st) < 0)
		return -1;
	/* Opening a pty's master again would make another pty. */
	if (!S_ISFIFO(st.st_mode) && (!isatty(fd) || ioctl(fd, TIOCGPTN, &pty_number) == 0))
		return -1;

	scoped_heap char *path = xasprintf("/proc/self/fd/%d", fd);
	return open(path, access | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}
