/* Accepts vsock connections from the host, and from nobody else. */
#pragma once

#include "base/loop.h"

struct vsock_listener {
	struct watch watch;
	void (*on_connection)(struct loop *loop, int fd); /* set by the owner; takes @fd */
};

must_check int vsock_listen(struct vsock_listener *listener, struct loop *loop, uint32_t port,
			    struct err *e);
