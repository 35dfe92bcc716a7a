/* virtio-pmem (virtio 1.2, section 5.19): a file that the guest maps, outside its RAM. */
#pragma once

#include "base/net/unix_socket.h"
#include "devices/config.h"
#include "devices/virtio/virtio.h"

/* @replaced, if any, is a device that gives up its lock for this one. */
struct virtio_device *pmem_create(const struct pmem_config *config, const struct passed_fds *passed,
				  struct virtio_device *replaced, struct err *e);

/* The caller holds the lock of the device's loop. */
must_check int pmem_update(struct virtio_device *dev, const struct pmem_patch *patch,
			   struct err *e);
