#include "tests/fuzz/rig/faults.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "tests/fuzz/rig/wrap.h"

static struct plan {
	bool is_enabled, has_struck;
	unsigned calls_left;
	int error;
} plan;

void faults_reset(void)
{
	plan = (struct plan){ 0 };
}

void faults_plan(struct input *in)
{
	static const int errors[] = { EIO, ENOSPC, EOPNOTSUPP, EINTR, EMFILE, EBADFD };

	plan.calls_left = 1 + take_u8(in) % 4;
	plan.error = take_one_of(in, errors);
}

void faults_enable(bool enabled)
{
	plan.is_enabled = enabled;
}

bool faults_have_struck(void)
{
	return plan.has_struck;
}

static bool should_fail(void)
{
	if (!plan.is_enabled || !plan.calls_left)
		return false;
	if (--plan.calls_left)
		return false;
	plan.has_struck = true;
	errno = plan.error;
	return true;
}

WRAP(int, fallocate, int fd, int mode, off_t offset, off_t len)
{
	return should_fail() ? -1 : REAL(fallocate)(fd, mode, offset, len);
}

WRAP(int, fdatasync, int fd)
{
	return should_fail() ? -1 : REAL(fdatasync)(fd);
}

WRAP(ssize_t, getrandom, void *bytes, size_t len, unsigned flags)
{
	return should_fail() ? -1 : REAL(getrandom)(bytes, len, flags);
}

WRAP(ssize_t, preadv, int fd, const struct iovec *iov, int count, off_t offset)
{
	return should_fail() ? -1 : REAL(preadv)(fd, iov, count, offset);
}

WRAP(ssize_t, pwrite, int fd, const void *bytes, size_t len, off_t offset)
{
	return should_fail() ? -1 : REAL(pwrite)(fd, bytes, len, offset);
}

WRAP(ssize_t, pwritev, int fd, const struct iovec *iov, int count, off_t offset)
{
	return should_fail() ? -1 : REAL(pwritev)(fd, iov, count, offset);
}

WRAP(ssize_t, read, int fd, void *bytes, size_t len)
{
	return should_fail() ? -1 : REAL(read)(fd, bytes, len);
}

WRAP(ssize_t, writev, int fd, const struct iovec *iov, int count)
{
	return should_fail() ? -1 : REAL(writev)(fd, iov, count);
}

void shrink_send_buffer(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 0 }, sizeof(int));
}

WRAP(int, accept4, int listener, struct sockaddr *address, socklen_t *len, int flags)
{
	const int fd = should_fail() ? -1 : REAL(accept4)(listener, address, len, flags);

	if (fd >= 0)
		shrink_send_buffer(fd);
	return fd;
}
