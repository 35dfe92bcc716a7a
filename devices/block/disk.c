#include "devices/block/disk.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "devices/block/disk_base.h"
#include "devices/virtio/virtq.h"

/* Bounds the bitmap scans that a fragmented layer can cause. */
#define RUN_MAX_SECTORS (MiB / SECTOR_SIZE)

/* Returns NULL for a plain image. */
static struct disk_layer *top_layer(struct disk *disk)
{
	return disk->layer_count ? &disk->layers[disk->layer_count - 1] : NULL;
}

static int open_locked(const char *ref, const struct passed_fds *passed, short lock, uint64_t *size,
		       struct err *e)
{
	scoped_fd fd = file_ref_open(ref, passed, lock == F_WRLCK ? O_RDWR : O_RDONLY, size, e);

	if (fd < 0)
		return -1;
	if (lock == F_UNLCK || fd_lock(fd, lock, LOCK_DRIVE) == 0)
		return fd_take(&fd);
	if (errno != EAGAIN && errno != EACCES)
		return fail_errno(e, "lock %s", ref);
	return fail(e,
		    "lock %s: another drive is using it, and one of the two would write; "
		    "stop that VM, or give each drive a layer of its own",
		    ref);
}

/* Level 0 is the base. A plain read-only image may be another drive's to write. */
static short lock_for(const struct disk *disk, size_t level, size_t top)
{
	if (level == top && !disk->read_only)
		return F_WRLCK;
	return top == 0 ? F_UNLCK : F_RDLCK;
}

static int tie_to_base(struct disk *disk, bool is_writable, struct err *e)
{
	struct disk_layer *lowest = &disk->layers[0];

	if (is_writable && !lowest->base.digest)
		return disk_base_record(disk->base_fd, disk->base_size, lowest, e);
	return disk_base_check(disk->base_fd, disk->base_size, lowest, e);
}

int disk_open(struct disk *disk, const struct drive_config *config, const struct passed_fds *passed,
	      struct err *e)
{
	char *const *refs = config->layers.items;
	const size_t top = config->layers.count;
	struct layer_id parent = { { 0 } };
	uint64_t size;

	disk->read_only = config->is_read_only;
	disk->layer_count = 0;
	disk->is_locked = true;
	disk->base_fd = open_locked(config->path_on_host, passed, lock_for(disk, 0, top), &size, e);
	if (disk->base_fd < 0)
		return -1;
	disk->base_size = size;
	if (config->size_mib && (!top || config->size_mib * MiB < size))
		return fail(e, "size_mib needs layers, and cannot be below the size of %s",
			    config->path_on_host);
	disk->sectors = (config->size_mib ? config->size_mib * MiB : size) / SECTOR_SIZE;

	for (size_t i = 0; i < top; i++) {
		short lock = lock_for(disk, i + 1, top);
		int fd = open_locked(refs[i], passed, lock, &size, e);

		if (fd < 0)
			return -1;
		disk->layer_count++;
		if (disk_layer_open(&disk->layers[i], fd, size, lock == F_WRLCK, disk->sectors,
				    parent, e) < 0)
			return wrap(e, "layer %s", refs[i]);
		if (i == 0 && !config->skip_base_check && tie_to_base(disk, lock == F_WRLCK, e) < 0)
			return wrap(e, "layer %s", refs[i]);
		disk->layers[i].defers_bits = config->cache_type == CACHE_WRITEBACK;
		parent = disk->layers[i].id;
	}
	return 0;
}

int disk_level_fd(const struct disk *disk, size_t level)
{
	return level == 0 ? disk->base_fd : disk->layers[level - 1].fd;
}

void disk_set_locked(struct disk *disk, bool locked)
{
	for (size_t level = 0; disk->is_locked != locked && level <= disk->layer_count; level++) {
		short lock = locked ? lock_for(disk, level, disk->layer_count) : (short)F_UNLCK;

		fd_lock(disk_level_fd(disk, level), lock, LOCK_DRIVE);
	}
	disk->is_locked = locked;
}

void disk_close(struct disk *disk)
{
	if (disk_has_unsaved_bits(disk))
		(void)!disk_flush(disk);
	disk_set_locked(disk, false); /* a caller may keep a passed file open */
	while (disk->layer_count)
		disk_layer_close(&disk->layers[--disk->layer_count]);
	fd_drop(&disk->base_fd);
}

void disk_forked(struct disk *disk)
{
	if (top_layer(disk))
		top_layer(disk)->id_is_fresh = false;
}

static int check_range(const struct disk *disk, uint64_t sector, uint64_t count, bool writes)
{
	if (!(writes && disk->read_only) && range_fits(sector, count, disk->sectors))
		return 0;
	errno = writes && disk->read_only ? EROFS : EINVAL;
	return -1;
}

int disk_check(const struct disk *disk, const struct disk_job *job)
{
	const uint64_t count = job->data.len % SECTOR_SIZE ? UINT64_MAX :
							     job->data.len / SECTOR_SIZE;

	return check_range(disk, job->sector, count, job->writes);
}

/* The highest level that holds @sector. Cuts @count to the run that it answers for. */
static size_t find_holder(const struct disk *disk, uint64_t sector, uint64_t *count)
{
	const uint64_t base_sectors = disk->base_size / SECTOR_SIZE;
	size_t level = disk->layer_count;

	if (level)
		*count = min_u64(*count, RUN_MAX_SECTORS);
	while (level && !disk_layer_holds(&disk->layers[level - 1], sector, count))
		level--;
	if (level)
		return level;
	if (sector >= base_sectors)
		return 1; /* which has a hole there, and so reads as zeros */
	*count = min_u64(*count, base_sectors - sector);
	return 0;
}

static uint64_t offset_in(const struct disk *disk, size_t level, uint64_t sector)
{
	return level ? disk_layer_offset(&disk->layers[level - 1], sector) : sector * SECTOR_SIZE;
}

int disk_begin_run(struct disk *disk, const struct disk_job *job, struct disk_run *run)
{
	uint64_t count = job->data.len / SECTOR_SIZE;

	run->level = job->writes ? disk->layer_count : find_holder(disk, job->sector, &count);
	run->offset = offset_in(disk, run->level, job->sector);
	run->len = count * SECTOR_SIZE;
	return job->writes && top_layer(disk) ? disk_layer_begin_change(top_layer(disk)) : 0;
}

int disk_end_run(struct disk *disk, struct disk_job *job, const struct disk_run *run)
{
	const uint64_t first = job->sector, count = run->len / SECTOR_SIZE;

	job->sector += count;
	return job->writes && top_layer(disk) ? disk_layer_hold(top_layer(disk), first, count) : 0;
}

int disk_run_job(struct disk *disk, struct disk_job *job)
{
	struct iovec storage[VIRTQ_SIZE_MAX];
	struct disk_run run;

	if (disk_check(disk, job) < 0)
		return -1;
	while (job->data.len) {
		if (disk_begin_run(disk, job, &run) < 0)
			return -1;

		struct iov_cursor part = iov_split(&job->data, run.len, storage);
		const int fd = disk_level_fd(disk, run.level);

		if ((job->writes ? iov_pwrite_all : iov_pread_all)(fd, &part, run.offset) < 0 ||
		    disk_end_run(disk, job, &run) < 0)
			return -1;
	}
	return job->flushes ? disk_flush(disk) : 0;
}

/* In a layer the sectors stay held, as a hole, or what lies below would show through. */
int disk_zero(struct disk *disk, uint64_t sector, uint64_t count)
{
	const size_t top = disk->layer_count;

	if (check_range(disk, sector, count, true) < 0)
		return -1;
	if (count == 0)
		return 0;
	if ((top && disk_layer_begin_change(top_layer(disk)) < 0) ||
	    fd_punch_hole(disk_level_fd(disk, top), offset_in(disk, top, sector),
			  count * SECTOR_SIZE) < 0)
		return -1;
	return top ? disk_layer_hold(top_layer(disk), sector, count) : 0;
}

bool disk_has_unsaved_bits(const struct disk *disk)
{
	return disk->layer_count && disk->layers[disk->layer_count - 1].unsaved;
}

int disk_flush_error(int error)
{
	return error == ENOSPC || error == EDQUOT ? EIO : error;
}

int disk_sync_file(const struct disk *disk)
{
	if (disk->read_only || fdatasync(disk_level_fd(disk, disk->layer_count)) == 0)
		return 0;
	errno = disk_flush_error(errno);
	return -1;
}

int disk_flush(struct disk *disk)
{
	if (disk_sync_file(disk) < 0)
		return -1;
	if (!disk_has_unsaved_bits(disk))
		return 0;
	if (disk_layer_save_bits(top_layer(disk)) < 0)
		return -1;
	return disk_sync_file(disk);
}
