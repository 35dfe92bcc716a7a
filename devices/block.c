#include "devices/block.h"

#include <inttypes.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "devices/disk.h"
#include "devices/limiter.h"

#define SEGMENTS_MAX (VIRTQ_SIZE_MAX - 2) /* the header and the status take a descriptor each */
#define SEGMENT_BYTES_MAX (128 * KiB)
#define REQUEST_BYTES_MAX (32 * MiB)
#define ZERO_SECTORS_MAX (GiB / SECTOR_SIZE)

/* How much to do before other devices get a turn. */
#define TURN_REQUESTS VIRTQ_SIZE_MAX
#define TURN_BYTES (4 * MiB)

struct block {
	struct virtio_device dev;
	struct virtio_blk_config config;
	bool is_durable;
	uint64_t turn_bytes;
	char serial[VIRTIO_BLK_ID_BYTES];
	struct limiter limiter;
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
	log_warn("%s: %s at sector %" PRIu64 ": %s", block->dev.name, action, sector,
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

/* A driver that declined FLUSH counts on each write being durable. */
static int finish_write(struct block *block, int result)
{
	return result < 0 || (block->dev.features & BIT(VIRTIO_BLK_F_FLUSH)) ? result :
									       flush(block);
}

/* Discarding and writing zeros are one operation here. */
static uint8_t zero_range(struct block *block, uint32_t type, struct iov_cursor *from)
{
	const bool is_discard = type == VIRTIO_BLK_T_DISCARD;
	const int feature = is_discard ? VIRTIO_BLK_F_DISCARD : VIRTIO_BLK_F_WRITE_ZEROES;
	struct virtio_blk_discard_write_zeroes range;

	if (!(block->dev.features & BIT(feature)))
		return VIRTIO_BLK_S_UNSUPP;
	if (!iov_read(from, &range, sizeof(range)) || from->len ||
	    range.num_sectors > ZERO_SECTORS_MAX)
		return VIRTIO_BLK_S_IOERR;
	if (range.flags & ~(is_discard ? 0U : VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP))
		return VIRTIO_BLK_S_UNSUPP;
	block->turn_bytes += (uint64_t)range.num_sectors * SECTOR_SIZE;
	if (!is_discard)
		bucket_charge(&block->limiter.bytes, (uint64_t)range.num_sectors * SECTOR_SIZE);

	int result = disk_zero(&block->disk, range.sector, range.num_sectors);
	if (result < 0 && errno == EOPNOTSUPP) /* the guest then writes the zeros itself */
		return is_discard ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_UNSUPP;
	return status_of(block, finish_write(block, result), "zero", range.sector);
}

static uint8_t execute(struct block *block, struct iov_cursor *from, struct iov_cursor *to)
{
	struct virtio_blk_outhdr request;

	if (!iov_read(from, &request, sizeof(request)) || from->len + to->len > REQUEST_BYTES_MAX)
		return VIRTIO_BLK_S_IOERR;

	limiter_charge(&block->limiter, from->len + to->len);
	switch (request.type) {
	case VIRTIO_BLK_T_IN:
		if (from->len)
			return VIRTIO_BLK_S_IOERR;
		return status_of(block, disk_read(&block->disk, to, request.sector), "read",
				 request.sector);
	case VIRTIO_BLK_T_OUT:
		if (to->len)
			return VIRTIO_BLK_S_IOERR;
		return status_of(
			block, finish_write(block, disk_write(&block->disk, from, request.sector)),
			"write", request.sector);
	case VIRTIO_BLK_T_DISCARD:
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return zero_range(block, request.type, from);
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
		if (!limiter_is_open(&block->limiter) || !virtq_pop(q, &chain))
			return;
		block->turn_bytes += chain.readable.len + chain.writable.len;
		serve(block, q, &chain);
	}
	virtio_kick(dev);
}

static int block_attach(struct virtio_device *dev, struct err *e)
{
	return limiter_attach(&to_block(dev)->limiter, dev->wiring.io_loop, dev->wiring.kick_fd, e);
}

static int block_sync(struct virtio_device *dev, struct err *e)
{
	return disk_flush(&to_block(dev)->disk) < 0 ? fail_errno(e, "sync %s", dev->name) : 0;
}

/* The guest has read the serial number, so it outlasts the file that it came from. */
static void block_visit(struct visitor *v, struct virtio_device *dev)
{
	visit_bytes(v, to_block(dev)->serial, VIRTIO_BLK_ID_BYTES);
	limiter_visit(v, &to_block(dev)->limiter);
}

static void block_forked(struct virtio_device *dev)
{
	disk_forked(&to_block(dev)->disk);
}

static void block_destroy(struct virtio_device *dev)
{
	limiter_destroy(&to_block(dev)->limiter);
	disk_close(&to_block(dev)->disk);
	free(to_block(dev));
}

static const struct virtio_type block_type = {
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.process = block_process,
	.destroy = block_destroy,
	.attach = block_attach,
	.sync = block_sync,
	.visit = block_visit,
	.forked = block_forked,
};

static void describe_disk(struct block *block)
{
	struct stat st = { 0 };

	fstat(block->disk.base_fd, &st);
	scoped_heap char *digits = xasprintf("%ju%ju%ju", (uintmax_t)st.st_dev,
					     (uintmax_t)st.st_rdev, (uintmax_t)st.st_ino);
	memset(block->serial, 0, sizeof(block->serial));
	memcpy(block->serial, digits, strnlen(digits, sizeof(block->serial)));
	block->config = (struct virtio_blk_config){
		.capacity = block->disk.sectors,
		.seg_max = SEGMENTS_MAX,
		.size_max = SEGMENT_BYTES_MAX,
		.max_discard_sectors = ZERO_SECTORS_MAX,
		.max_discard_seg = 1,
		.discard_sector_alignment = 4 * KiB / SECTOR_SIZE,
		.max_write_zeroes_sectors = ZERO_SECTORS_MAX,
		.max_write_zeroes_seg = 1,
		.write_zeroes_may_unmap = 1,
	};
}

/* The new disk may be the old one's files, so @old lets go of them first. */
static int open_instead(struct disk *disk, struct disk *old, const struct drive_config *config,
			const struct passed_fds *passed, struct err *e)
{
	if (old)
		disk_set_locked(old, false);
	if (disk_open(disk, config, passed, e) == 0)
		return 0;
	disk_close(disk);
	if (old)
		disk_set_locked(old, true);
	return wrap(e, "drive '%s'", config->drive_id);
}

struct virtio_device *block_create(const struct drive_config *config,
				   const struct passed_fds *passed, struct virtio_device *replaced,
				   struct err *e)
{
	const uint64_t writing = BIT(VIRTIO_BLK_F_DISCARD) | BIT(VIRTIO_BLK_F_WRITE_ZEROES);
	struct block *block = xzalloc(sizeof(*block));

	if (open_instead(&block->disk, replaced ? &to_block(replaced)->disk : NULL, config, passed,
			 e) < 0) {
		free(block);
		return NULL;
	}
	block->is_durable = config->cache_type == CACHE_WRITEBACK;
	virtio_init(&block->dev, &block_type, xasprintf("drive '%s'", config->drive_id),
		    BIT(VIRTIO_BLK_F_SEG_MAX) | BIT(VIRTIO_BLK_F_SIZE_MAX) |
			    (config->is_read_only ? BIT(VIRTIO_BLK_F_RO) : writing) |
			    (block->is_durable ? BIT(VIRTIO_BLK_F_FLUSH) : 0));
	limiter_init(&block->limiter, config->rate_limiter);
	describe_disk(block);
	block->dev.config = &block->config;
	block->dev.config_size = sizeof(block->config);
	return &block->dev;
}

int block_update(struct virtio_device *dev, const struct drive_config *config,
		 const struct drive_patch *patch, const struct passed_fds *passed, struct err *e)
{
	struct block *block = to_block(dev);
	struct disk disk;

	if (limiter_prepare_update(&block->limiter, e) < 0)
		return -1;
	if (patch->path_on_host) {
		/* The guest's next flush would no longer reach what it wrote to the old file. */
		if ((block->is_durable && block_sync(dev, e) < 0) ||
		    open_instead(&disk, &block->disk, config, passed, e) < 0)
			return -1;
		disk_close(&block->disk);
		block->disk = disk;
		describe_disk(block);
		virtio_config_changed(dev);
	}
	limiter_update(&block->limiter, patch->rate_limiter);
	virtio_kick(dev);
	return 0;
}
