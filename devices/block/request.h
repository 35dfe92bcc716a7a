/* What a drive does with its requests (virtio 1.2, section 5.2.6). Private to block.c. */
#pragma once

#include <linux/virtio_blk.h>

#include "base/metrics.h"
#include "devices/block/disk_space.h"
#include "devices/block/io_uring.h"
#include "devices/rate_limiter.h"
#include "devices/virtio/virtio.h"

#define ZERO_SECTORS_MAX (GiB / SECTOR_SIZE)

struct block_request {
	uint8_t *status; /* in the guest's memory; NULL while the slot is free */
	uint16_t head;
	struct virtio_blk_outhdr header;
	size_t len;	/* of the data */
	size_t written; /* of that, to the guest */
	uint64_t started_at;
};

struct block {
	struct virtio_device dev;
	struct virtio_blk_config config;
	bool is_durable;
	uint64_t batch_bytes;
	char serial[VIRTIO_BLK_ID_BYTES];
	struct limiter limiter;
	struct block_metrics metrics;
	struct disk disk;
	struct disk_space space;

	/* Requests that the host has no room for. Others pass them, so the guest can still read. */
	uint16_t waiting[VIRTQ_SIZE_MAX]; /* their heads, oldest first */
	uint16_t waiting_count;
	uint16_t retries_left; /* for so many of the oldest */
	bool has_logged_wait;
	struct timer retry;

	/* Only with the Async engine. */
	struct disk_ring *ring;
	struct watch completions;
	struct block_request *in_flight; /* by head */
};

static inline struct block *to_block(struct virtio_device *dev)
{
	return container_of(dev, struct block, dev);
}

/* Takes requests until the queue is empty or the batch is full. */
void block_serve(struct virtio_device *dev);

/* Waits for the Async engine's requests. They are answered only if the queue is still in use. */
void block_drain(struct virtio_device *dev);
