/* virtio-fs. The device knows nothing of FUSE or files, and only relays requests to a server. */
#pragma once

#include "base/net/unix_socket.h"
#include "devices/config.h"
#include "devices/virtio/virtio.h"

struct virtio_device *fs_create(const struct fs_config *config);

/* Takes a server in place of any earlier one. It gets every request that is still unanswered. */
must_check int fs_connect(struct virtio_device *dev, const char *ref,
			  const struct passed_fds *passed, struct err *e);
