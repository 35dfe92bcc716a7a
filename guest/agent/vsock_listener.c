#include "guest/agent/vsock_listener.h"

#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "base/fd.h"

static void on_ready(struct watch *watch, uint32_t events)
{
	const struct vsock_listener *listener = container_of(watch, struct vsock_listener, watch);
	struct sockaddr_vm peer = { 0 };
	scoped_fd fd = accept4(watch->fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) },
			       SOCK_NONBLOCK | SOCK_CLOEXEC);

	/* A process in the guest could connect too, and would get a root shell. */
	if (fd >= 0 && peer.svm_cid == VMADDR_CID_HOST)
		listener->on_connection(watch->loop, fd_take(&fd));
}

int vsock_listen(struct vsock_listener *listener, struct loop *loop, uint32_t port, struct err *e)
{
	const struct sockaddr_vm address = { AF_VSOCK, .svm_port = port,
					     .svm_cid = VMADDR_CID_ANY };
	const int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	listener->watch = watch_make(loop, fd, on_ready);
	if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0 || watch_set(&listener->watch, EPOLLIN) < 0)
		return fail_errno(e, "listen on vsock port %u", port);
	return 0;
}
