/* virtio-net (virtio 1.2, section 5.1) over a TAP device. */
#pragma once

#include "base/net/unix_socket.h"
#include "devices/net/mmds.h"
#include "devices/virtio/virtio.h"

/* @replaced, if any, is a card that shares its TAP device with this one. */
struct virtio_device *net_create(const struct net_config *config, const struct passed_fds *passed,
				 struct virtio_device *replaced, struct err *e);

/* For a card that is attached. @address is in network order; a NULL @mmds ends the service. */
must_check int net_serve_metadata(struct virtio_device *dev, const struct mmds *mmds,
				  uint32_t address, struct err *e);

/* The caller holds the I/O loop's lock. */
must_check int net_update(struct virtio_device *dev, const struct net_patch *patch, struct err *e);
