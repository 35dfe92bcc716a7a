/* virtio-block (virtio 1.2, section 5.2). */
#pragma once

#include "base/net/unix_socket.h"
#include "devices/config.h"
#include "devices/virtio/virtio.h"

/* Opens the drive's files. @replaced, if any, is a drive that gives up its locks for this one. */
struct virtio_device *block_create(const struct drive_config *config,
				   const struct passed_fds *passed, struct virtio_device *replaced,
				   struct err *e);

/* @config is the drive's with @patch applied. The caller holds the lock of the device's loop. */
must_check int block_update(struct virtio_device *dev, const struct drive_config *config,
			    const struct drive_patch *patch, const struct passed_fds *passed,
			    struct err *e);
