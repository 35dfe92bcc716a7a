/* virtio-rng (virtio 1.2, section 5.4). */
#pragma once

#include "devices/config.h"
#include "devices/virtio/virtio.h"

struct virtio_device *rng_create(const struct entropy_config *config);
