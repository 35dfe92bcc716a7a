/* The registers of virtio-mmio, version 2 (virtio 1.2, section 4.2). vCPU threads call these. */
#pragma once

#include "devices/virtio/virtio.h"

#define VIRTIO_MMIO_WINDOW 0x1000

void virtio_mmio_read(struct virtio_device *dev, uint64_t offset, void *data, size_t len);
void virtio_mmio_write(struct virtio_device *dev, uint64_t offset, const void *data, size_t len);
