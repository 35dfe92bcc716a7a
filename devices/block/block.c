#include "devices/block/block.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/virtio_ids.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/log.h"
#include "devices/block/request.h"

#define SEGMENTS_MAX (VIRTQ_SIZE_MAX - 2) /* the header and the status take a descriptor each */
#define SEGMENT_BYTES_MAX (128 * KiB)

static void block_stop(struct virtio_device *dev)
{
	struct block *block = to_block(dev);

	block_drain(dev);
	block->waiting_count = block->retries_left = 0;
	disk_space_show_waiting(&block->space, &block->disk, false);
}

static void on_completions(struct watch *watch, uint32_t events)
{
	virtio_process(&container_of(watch, struct block, completions)->dev);
}

static int block_attach(struct virtio_device *dev, struct err *e)
{
	struct block *block = to_block(dev);

	block->completions.loop = dev->wiring.io_loop;
	if (block->ring && watch_set(&block->completions, EPOLLIN) < 0)
		return fail_errno(e, "watch the io_uring of %s", dev->name);
	return limiter_attach(&block->limiter, dev->wiring.io_loop, dev->wiring.kick_fd, e);
}

static int save_layer_bits(struct block *block)
{
	struct loop *loop = block->dev.wiring.io_loop;

	if (!block->is_durable || !block->disk.layer_count)
		return 0;
	loop_lock(loop);
	const int result = disk_has_unsaved_bits(&block->disk) ? disk_flush(&block->disk) : 0;
	loop_unlock(loop);
	return result;
}

/* A fork calls this while the guest runs, so the long part is done without the lock. */
static int block_sync(struct virtio_device *dev, struct err *e)
{
	struct block *block = to_block(dev);

	if (disk_sync_file(&block->disk) < 0 || save_layer_bits(block) < 0)
		return fail_errno(e, "sync %s", dev->name);
	return 0;
}

static void block_before_exit(struct virtio_device *dev)
{
	if (save_layer_bits(to_block(dev)) < 0)
		log_error("sync %s: %s", dev->name, strerrordesc_np(errno));
}

/* The chains of waiting requests are still in guest RAM, and each retry checks them again. */
static void visit_waiting(struct visitor *v, struct block *block)
{
	uint16_t count = block->waiting_count;

	visit_u16(v, &count);
	if (!visit_require(v, count && count <= VIRTQ_SIZE_MAX, "%u requests wait", count))
		return;
	visit_bytes(v, block->waiting, count * sizeof(block->waiting[0]));
	if (v->loading)
		block->waiting_count = block->retries_left = count;
}

/* The guest has read the serial number, so it outlasts the file that it came from. */
static void block_visit(struct visitor *v, struct virtio_device *dev)
{
	struct block *block = to_block(dev);

	visit_bytes(v, block->serial, VIRTIO_BLK_ID_BYTES);
	limiter_visit(v, &block->limiter);
	if (visit_optional(v, block->waiting_count > 0))
		visit_waiting(v, block);
}

static void block_forked(struct virtio_device *dev)
{
	disk_forked(&to_block(dev)->disk);
}

static void block_destroy(struct virtio_device *dev)
{
	struct block *block = to_block(dev);

	dev->started = false;
	block_drain(dev);
	watch_set(&block->completions, 0);
	disk_ring_destroy(block->ring);
	limiter_destroy(&block->limiter);
	timer_close(&block->retry);
	disk_space_forget(&block->space, &block->disk);
	fd_drop(&block->space.reserve_fd);
	disk_close(&block->disk);
	free(block->in_flight);
	free(block);
}

static const struct virtio_type block_type = {
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.waits_for_disk = true,
	.process = block_serve,
	.destroy = block_destroy,
	.attach = block_attach,
	.stop = block_stop,
	.drain = block_drain,
	.sync = block_sync,
	.before_exit = block_before_exit,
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

static int start_engine(struct block *block, const struct disk *disk, struct err *e)
{
	if (block->ring)
		return disk_ring_use_files(block->ring, disk, e);
	block->ring = disk_ring_create(&block->disk, e);
	if (!block->ring)
		return -1;
	block->completions = watch_make(NULL, disk_ring_fd(block->ring), on_completions);
	block->in_flight = xzalloc(VIRTQ_SIZE_MAX * sizeof(*block->in_flight));
	return 0;
}

/* The new disk may be the old one's files, so @old lets go of them first. */
static int open_instead(struct block *block, struct disk *disk, struct disk *old,
			const struct drive_config *config, const struct passed_fds *passed,
			struct err *e)
{
	if (old)
		disk_set_locked(old, false);
	if (disk_open(disk, config, passed, e) == 0 &&
	    (config->io_engine == IO_ENGINE_SYNC || start_engine(block, disk, e) == 0))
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
	scoped_fd reserve = -1;
	uint64_t size;

	if (config->reserve_path) {
		reserve = file_ref_open(config->reserve_path, passed, O_RDONLY, &size, e);
		if (reserve < 0) {
			(void)wrap(e, "drive '%s'", config->drive_id);
			return NULL;
		}
	}

	struct block *block = xzalloc(sizeof(*block));
	if (open_instead(block, &block->disk, replaced ? &to_block(replaced)->disk : NULL, config,
			 passed, e) < 0) {
		free(block);
		return NULL;
	}
	block->space.reserve_fd = fd_take(&reserve);
	block->retry = TIMER_INIT;
	block->is_durable = config->cache_type == CACHE_WRITEBACK;
	virtio_init(&block->dev, &block_type, xasprintf("drive '%s'", config->drive_id),
		    BIT(VIRTIO_BLK_F_SEG_MAX) | BIT(VIRTIO_BLK_F_SIZE_MAX) |
			    (config->is_read_only ? BIT(VIRTIO_BLK_F_RO) : writing) |
			    (block->is_durable ? BIT(VIRTIO_BLK_F_FLUSH) : 0));
	limiter_init(&block->limiter, config->rate_limiter);
	block->limiter.throttled = &block->metrics.rate_limiter_throttled_events;
	block->limiter.released = &block->metrics.rate_limiter_event_count;
	describe_disk(block);
	block->dev.config = &block->config;
	block->dev.config_size = sizeof(block->config);
	block->dev.metrics = (struct metric *)&block->metrics;
	block->dev.kicks = &block->metrics.queue_event_count;
	return &block->dev;
}

static int swap_disk(struct block *block, const struct drive_config *config,
		     const struct passed_fds *passed, struct err *e)
{
	struct disk disk;

	virtio_drain(&block->dev);
	/* The guest's next flush would no longer reach what it wrote to the old file. */
	if (block->is_durable && disk_flush(&block->disk) < 0)
		return fail_errno(e, "sync %s", block->dev.name);
	if (open_instead(block, &disk, &block->disk, config, passed, e) < 0)
		return -1;
	disk_space_forget(&block->space, &block->disk);
	disk_close(&block->disk);
	block->disk = disk;
	describe_disk(block);
	virtio_config_changed(&block->dev);
	metric_count(&block->metrics.update_count);
	return 0;
}

int block_update(struct virtio_device *dev, const struct drive_config *config,
		 const struct drive_patch *patch, const struct passed_fds *passed, struct err *e)
{
	struct block *block = to_block(dev);

	if (limiter_prepare_update(&block->limiter, e) < 0)
		return -1;
	if (patch->path_on_host && swap_disk(block, config, passed, e) < 0) {
		metric_count(&block->metrics.update_fails);
		return -1;
	}
	limiter_update(&block->limiter, patch->rate_limiter);
	if (patch->allowance_mib)
		disk_space_allow(&block->space, &block->disk, patch->allowance_mib * MiB);
	virtio_kick(dev);
	return 0;
}
