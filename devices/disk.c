#include "devices/disk.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "devices/virtq.h"

/* Bounds the bitmap scans that a fragmented layer can cause. */
#define RUN_MAX_SECTORS (MiB / SECTOR_SIZE)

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
	disk->sectors = size / SECTOR_SIZE;

	for (size_t i = 0; i < top; i++) {
		short lock = lock_for(disk, i + 1, top);
		int fd = open_locked(refs[i], passed, lock, &size, e);

		if (fd < 0)
			return -1;
		disk->layer_count++;
		if (disk_layer_open(&disk->layers[i], fd, size, lock == F_WRLCK, disk->sectors,
				    parent, e) < 0)
			return wrap(e, "layer %s", refs[i]);
		parent = disk->layers[i].id;
	}
	return 0;
}

static int level_fd(const struct disk *disk, size_t level)
{
	return level == 0 ? disk->base_fd : disk->layers[level - 1].fd;
}

void disk_set_locked(struct disk *disk, bool locked)
{
	for (size_t level = 0; disk->is_locked != locked && level <= disk->layer_count; level++) {
		short lock = locked ? lock_for(disk, level, disk->layer_count) : (short)F_UNLCK;

		fd_lock(level_fd(disk, level), lock, LOCK_DRIVE);
	}
	disk->is_locked = locked;
}

void disk_close(struct disk *disk)
{
	disk_set_locked(disk, false); /* a caller may keep a passed file open */
	while (disk->layer_count)
		disk_layer_close(&disk->layers[--disk->layer_count]);
	fd_drop(&disk->base_fd);
}

void disk_forked(struct disk *disk)
{
	if (disk->layer_count)
		disk->layers[disk->layer_count - 1].id_is_fresh = false;
}

static bool is_within(const struct disk *disk, const struct iov_cursor *data, uint64_t sector)
{
	if (data->len % SECTOR_SIZE == 0 &&
	    range_fits(sector, data->len / SECTOR_SIZE, disk->sectors))
		return true;
	errno = EINVAL;
	return false;
}

/* The highest layer that holds @sector, or NULL. Cuts @count to the run that it answers for. */
static const struct disk_layer *find_holder(const struct disk *disk, uint64_t sector,
					    uint64_t *count)
{
	for (size_t i = disk->layer_count; i-- > 0;) {
		*count = min_u64(*count, RUN_MAX_SECTORS);
		if (disk_layer_holds(&disk->layers[i], sector, count))
			return &disk->layers[i];
	}
	return NULL;
}

int disk_read(struct disk *disk, struct iov_cursor *to, uint64_t sector)
{
	struct iovec storage[VIRTQ_SIZE_MAX];

	if (!is_within(disk, to, sector))
		return -1;
	while (to->len) {
		uint64_t count = to->len / SECTOR_SIZE;
		const struct disk_layer *layer = find_holder(disk, sector, &count);
		struct iov_cursor run = iov_split(to, count * SECTOR_SIZE, storage);

		if ((layer ? disk_layer_read(layer, &run, sector) :
			     iov_pread_all(disk->base_fd, &run, sector * SECTOR_SIZE)) < 0)
			return -1;
		sector += count;
	}
	return 0;
}

int disk_write(struct disk *disk, struct iov_cursor *from, uint64_t sector)
{
	if (disk->read_only) {
		errno = EROFS;
		return -1;
	}
	if (!is_within(disk, from, sector))
		return -1;
	if (disk->layer_count)
		return disk_layer_write(&disk->layers[disk->layer_count - 1], from, sector);
	return iov_pwrite_all(disk->base_fd, from, sector * SECTOR_SIZE);
}

int disk_zero(struct disk *disk, uint64_t sector, uint64_t count)
{
	if (disk->read_only || !range_fits(sector, count, disk->sectors)) {
		errno = disk->read_only ? EROFS : EINVAL;
		return -1;
	}
	if (count == 0)
		return 0;
	if (disk->layer_count)
		return disk_layer_zero(&disk->layers[disk->layer_count - 1], sector, count);
	return fd_punch_hole(disk->base_fd, sector * SECTOR_SIZE, count * SECTOR_SIZE);
}

int disk_flush(struct disk *disk)
{
	return disk->read_only ? 0 : fdatasync(level_fd(disk, disk->layer_count));
}
