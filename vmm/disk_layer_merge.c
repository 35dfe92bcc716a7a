#include "vmm/disk_layer_merge.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/file_ref.h"
#include "devices/block/disk.h"

#define RUN_SECTORS (256 * KiB / SECTOR_SIZE)

static int open_layers(struct disk *disk, char *const *refs, size_t count,
		       const struct passed_fds *passed, struct layer_id *lowest_parent,
		       struct err *e)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t size;
		scoped_fd fd = file_ref_open(refs[i], passed, O_RDONLY, &size, e);

		if (fd < 0)
			return -1;
		if (i == 0 && disk_layer_peek(fd, &disk->sectors, lowest_parent, e) < 0)
			return wrap(e, "layer %s", refs[i]);
		if (disk_layer_open(&disk->layers[disk->layer_count++], fd_take(&fd), size, false,
				    disk->sectors, i ? disk->layers[i - 1].id : *lowest_parent,
				    e) < 0)
			return wrap(e, "layer %s", refs[i]);
	}
	return 0;
}

static int copy_sectors(const struct disk *disk, struct disk_layer *to)
{
	scoped_heap uint8_t *bytes = xzalloc(RUN_SECTORS * SECTOR_SIZE);

	for (uint64_t sector = 0, count; sector < disk->sectors; sector += count) {
		const off_t offset = (off_t)disk_layer_offset(to, sector);
		size_t level = disk->layer_count;

		count = min_u64(disk->sectors - sector, RUN_SECTORS);
		while (level && !disk_layer_holds(&disk->layers[level - 1], sector, &count))
			level--;
		if (!level)
			continue;

		const size_t len = count * SECTOR_SIZE;
		if (pread_all(disk_level_fd(disk, level), bytes, len, offset) < 0 ||
		    (!is_zero(bytes, len) && pwrite_all(to->fd, bytes, len, offset) < 0) ||
		    disk_layer_hold(to, sector, count) < 0)
			return -1;
	}
	return 0;
}

int disk_layers_merge(const char *output, char *const *refs, size_t count,
		      const struct passed_fds *passed, struct err *e)
{
	scoped(disk_close) struct disk disk = { .base_fd = -1 };
	scoped(disk_layer_close) struct disk_layer merged = { .fd = -1 };
	struct layer_id parent;
	uint64_t size;

	if (count < 1 || count > DRIVE_LAYERS_MAX)
		return fail(e, "give OUTPUT, and then 1 to %d layers", DRIVE_LAYERS_MAX);
	if (open_layers(&disk, refs, count, passed, &parent, e) < 0)
		return -1;
	merged.fd = file_ref_open(output, passed, O_RDWR, &size, e);
	if (merged.fd < 0)
		return -1;
	if (size)
		return fail(e, "%s is not empty; give an empty file", output);
	if (disk_layer_open(&merged, merged.fd, 0, true, disk.sectors, parent, e) < 0)
		return wrap(e, "%s", output);
	/* The id comes last, so that no layer fits on a half-written one. */
	if (disk_layer_set_base(&merged, disk.layers[0].base) < 0 ||
	    copy_sectors(&disk, &merged) < 0 || fdatasync(merged.fd) < 0 ||
	    disk_layer_set_id(&merged, disk.layers[count - 1].id) < 0 || fdatasync(merged.fd) < 0)
		return fail_errno(e, "write %s", output);
	return 0;
}
