#include "devices/block.h"

#include <inttypes.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "devices/disk.h"

#define SEGMENTS_MAX (VIRTQ_SIZE_MAX - 2) /* the header and the status take a descriptor each */
#define SEGMENT_BYTES_MAX (128 * KiB)
#define REQUEST_BYTES_MAX (32 * MiB)

/* How much to do before other devices get a turn. */
#define TURN_REQUESTS VIRTQ_SIZE_MAX
#define TURN_BYTES (4 * MiB)

struct block {
	struct virtio_device dev;
	struct virtio_blk_config config;
	bool is_durable;
	uint64_t turn_bytes;
	char serial[VIRTIO_BLK_ID_BYTES];
	struct disk disk;
};

static struct block *to_block(struct virtio_device *dev)
{
	return container_of(dev, struct block, dev);
}

static uint8_t status_of(struct block *block, int result, const char *action, uint64_t sector)
{
	if (result == 0)
		return VIRTIO_BLK_S_OK;
	log_line("%s: %s at sector %" PRIu64 ": %s", block->dev.name, action, sector,
		 strerrordesc_np(errno));
	return VIRTIO_BLK_S_IOERR;
}

/* A flush waits for the disk, and so uses up the turn. */
static int flush(struct block *block)
{
	if (!block->is_durable)
		return 0;
	block->turn_bytes += TURN_BYTES;
	return disk_flush(&block->disk);
}

static int write_data(struct block *block, struct iov_cursor *data, uint64_t sector)
{
	if (disk_write(&block->disk, data, sector) < 0)
		return -1;
	/* A driver that declined FLUSH counts on each write being durable. */
	return block->dev.features & BIT(VIRTIO_BLK_F_FLUSH) ? 0 : flush(block);
}

static uint8_t execute(struct block *block, struct iov_cursor *from, struct iov_cursor *to)
{
	struct virtio_blk_outhdr request;

	if (!iov_read(from, &request, sizeof(request)) || from->len + to->len > REQUEST_BYTES_MAX)
		return VIRTIO_BLK_S_IOERR;

	switch (request.type) {
	case VIRTIO_BLK_T_IN:
		if (from->len)
			return VIRTIO_BLK_S_IOERR;
		return status_of(block, disk_read(&block->disk, to, request.sector), "read",
				 request.sector);
	case VIRTIO_BLK_T_OUT:
		if (to->len)
			return VIRTIO_BLK_S_IOERR;
		return status_of(block, write_data(block, from, request.sector), "write",
				 request.sector);
	case VIRTIO_BLK_T_FLUSH:
		return status_of(block, flush(block), "flush", 0);
	case VIRTIO_BLK_T_GET_ID:
		return iov_write(to, block->serial, sizeof(block->serial)) ? VIRTIO_BLK_S_OK :
									     VIRTIO_BLK_S_IOERR;
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
}

static void serve(struct block *block, struct virtq *q, struct virtq_chain *chain)
{
	struct iov_cursor *to = &chain->writable;

	if (to->len == 0) {
		q->fault = "a request has no room for its status";
		return;
	}

	const struct iovec last = to->iov[to->count - 1];
	const size_t data_len = to->len - 1;

	iov_limit(to, data_len);

	const uint8_t status = execute(block, &chain->readable, to);
	((uint8_t *)last.iov_base)[last.iov_len - 1] = status;
	virtq_push(q, chain, status == VIRTIO_BLK_S_OK ? data_len - to->len + 1 : 1);
}

static void block_process(struct virtio_device *dev)
{
	struct block *block = to_block(dev);
	struct virtq *q = &dev->queues[0];
	struct virtq_chain chain;

	block->turn_bytes = 0;
	for (int count = 0; count < TURN_REQUESTS && block->turn_bytes < TURN_BYTES; count++) {
		if (!virtq_pop(q, &chain))
			return;
		block->turn_bytes += chain.readable.len + chain.writable.len;
		serve(block, q, &chain);
	}
	virtio_kick(dev);
}

static int block_sync(struct virtio_device *dev, struct err *e)
{
	return disk_flush(&to_block(dev)->disk) < 0 ? fail_errno(e, "sync %s", dev->name) : 0;
}

/* The guest has read the serial number, so it outlasts the file that it came from. */
static void block_visit(struct visitor *v, struct virtio_device *dev)
{
	visit_bytes(v, to_block(dev)->serial, VIRTIO_BLK_ID_BYTES);
}

static void block_forked(struct virtio_device *dev)
{
	disk_forked(&to_block(dev)->disk);
}

static void block_destroy(struct virtio_device *dev)
{
	disk_close(&to_block(dev)->disk);
	free(to_block(dev));
}

static const struct virtio_type block_type = {
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.process = block_process,
	.destroy = block_destroy,
	.sync = block_sync,
	.visit = block_visit,
	.forked = block_forked,
};

static void derive_serial(struct block *block)
{
	struct stat st = { 0 };

	fstat(block->disk.base_fd, &st);
	scoped_heap char *digits = xasprintf("%ju%ju%ju", (uintmax_t)st.st_dev,
					     (uintmax_t)st.st_rdev, (uintmax_t)st.st_ino);
	memcpy(block->serial, digits, strnlen(digits, sizeof(block->serial)));
}

struct virtio_device *block_create(const struct drive_config *config,
				   const struct passed_fds *passed, struct virtio_device *replaced,
				   struct err *e)
{
	struct block *block = xzalloc(sizeof(*block));

	block->is_durable = config->cache_type == CACHE_WRITEBACK;
	virtio_init(&block->dev, &block_type, xasprintf("drive '%s'", config->drive_id),
		    BIT(VIRTIO_BLK_F_SEG_MAX) | BIT(VIRTIO_BLK_F_SIZE_MAX) |
			    (config->is_read_only ? BIT(VIRTIO_BLK_F_RO) : 0) |
			    (block->is_durable ? BIT(VIRTIO_BLK_F_FLUSH) : 0));
	if (replaced)
		disk_set_locked(&to_block(replaced)->disk, false);
	if (disk_open(&block->disk, config, passed, e) < 0) {
		(void)wrap(e, "%s", block->dev.name);
		virtio_destroy(&block->dev);
		if (replaced)
			disk_set_locked(&to_block(replaced)->disk, true);
		return NULL;
	}
	derive_serial(block);
	block->config.capacity = block->disk.sectors;
	block->config.seg_max = SEGMENTS_MAX;
	block->config.size_max = SEGMENT_BYTES_MAX;
	block->dev.config = &block->config;
	block->dev.config_size = sizeof(block->config);
	return &block->dev;
}
