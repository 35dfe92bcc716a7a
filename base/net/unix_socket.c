#include "base/net/unix_socket.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"

union fd_message {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(PASSED_FDS_MAX * sizeof(int))];
};

void passed_fds_close(struct passed_fds *passed)
{
	while (passed->count)
		fd_drop(&passed->fds[--passed->count]);
	passed->overflowed = false;
}

static int socket_for(const char *path, struct sockaddr_un *address, struct err *e)
{
	size_t len = strlen(path);

	if (len == 0 || len >= sizeof(address->sun_path))
		return fail(e, "socket path '%s' has %zu bytes; use a path of 1 to %zu", path, len,
			    sizeof(address->sun_path) - 1);
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path, path, len);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	return fd < 0 ? fail_errno(e, "create a socket for %s", path) : fd;
}

int unix_listen(const char *path, struct err *e)
{
	struct sockaddr_un address;
	scoped_fd fd = socket_for(path, &address, e);

	if (fd < 0)
		return -1;
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		return fail_errno(e, "listen on %s", path);
	return fd_take(&fd);
}

int unix_connect(const char *path, struct err *e)
{
	struct sockaddr_un address;
	scoped_fd fd = socket_for(path, &address, e);

	if (fd < 0)
		return -1;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return fail_errno(e, "connect to %s", path);
	return fd_take(&fd);
}

static int socket_option(int fd, int name)
{
	socklen_t len = sizeof(int);
	int value;

	return getsockopt(fd, SOL_SOCKET, name, &value, &len) < 0 ? -1 : value;
}

int unix_socket_type(int fd)
{
	return socket_option(fd, SO_DOMAIN) == AF_UNIX ? socket_option(fd, SO_TYPE) : -1;
}

bool unix_is_stream(int fd, bool *listening)
{
	*listening = socket_option(fd, SO_ACCEPTCONN) == 1;
	return unix_socket_type(fd) == SOCK_STREAM;
}

ssize_t unix_send(int fd, const void *bytes, size_t len, const int *fds, size_t fd_count)
{
	struct iovec iov = { (void *)bytes, len };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_message control = { .bytes = { 0 } };

	assert(fd_count <= PASSED_FDS_MAX);
	if (fd_count) {
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(&control.bytes[CMSG_LEN(0)], fds, fd_count * sizeof(int));
	}
	return sendmsg(fd, &message, MSG_NOSIGNAL);
}

static void keep_fds(struct cmsghdr *header, struct passed_fds *passed)
{
	for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + at, sizeof(fd));
		if (passed->count < PASSED_FDS_MAX) {
			passed->fds[passed->count++] = fd;
		} else {
			passed->overflowed = true;
			close(fd);
		}
	}
}

ssize_t unix_receive(int fd, void *buffer, size_t len, struct passed_fds *passed)
{
	struct iovec iov = { buffer, len };
	union fd_message control;
	struct msghdr message = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t got = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);

	if (got < 0)
		return -1;
	for (struct cmsghdr *c = CMSG_FIRSTHDR(&message); c; c = CMSG_NXTHDR(&message, c)) {
		if (c->cmsg_level == SOL_SOCKET && c->cmsg_type == SCM_RIGHTS)
			keep_fds(c, passed);
	}
	if (message.msg_flags & MSG_CTRUNC)
		passed->overflowed = true;
	return got;
}
