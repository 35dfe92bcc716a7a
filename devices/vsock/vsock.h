/* virtio-vsock (virtio 1.2, section 5.10), with Unix sockets as the host's end. */
#pragma once

#include "base/net/unix_socket.h"
#include "devices/config.h"
#include "devices/virtio/virtio.h"

/* Binds the socket. @replaced, if any, is a device that gives up its path for this one. */
struct virtio_device *vsock_create(const struct vsock_config *config,
				   const struct passed_fds *passed, struct virtio_device *replaced,
				   struct err *e);
