#include "devices/block/disk_space.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/disk_reserve.h"

#define CHECK_EVERY MiB
#define WRITE_OVERHEAD (8 * KiB) /* a host block at each end */
#define STAT_BLOCK_SIZE 512
/*
 * Within the reserve, a drive may grow by this fraction of what is left above the floor. So the
 * guest that has filled the disk soon waits, and those that write little go on.
 */
#define SHARE 16

static int written_fd(const struct disk *disk)
{
	return disk_level_fd(disk, disk->layer_count);
}

/* libc's fstat() makes a call that can also examine paths, which the disk thread may not. */
static struct stat examine(const struct disk *disk)
{
	struct stat st = { 0 };

	(void)syscall(SYS_fstat, written_fd(disk), &st);
	return st;
}

static bool is_within_share(struct disk_space *space, const struct disk *disk, struct space host,
			    uint64_t cost)
{
	const uint64_t size = examine(disk).st_blocks * STAT_BLOCK_SIZE;

	if (!space->is_low || size < space->size_when_low)
		space->size_when_low = size;
	space->is_low = true;
	return host.free > host.floor &&
	       size - space->size_when_low + cost <= (host.free - host.floor) / SHARE;
}

bool disk_space_admits(struct disk_space *space, const struct disk *disk, uint64_t len)
{
	const uint64_t cost = len + WRITE_OVERHEAD;

	if (space->reserve_fd < 0 || disk->read_only)
		return true;
	if (cost <= space->unchecked) {
		space->unchecked -= cost;
		return true;
	}

	const struct space host = reserve_measure(space->reserve_fd, written_fd(disk));
	if (host.free >= host.reserve + cost) {
		space->unchecked = min_u64(host.free - host.reserve - cost, CHECK_EVERY);
		space->is_low = false;
		space->allowance = 0;
		return true;
	}
	space->unchecked = 0;
	if (is_within_share(space, disk, host, cost))
		return true;
	if (host.free < space->allowance_floor)
		space->allowance = 0;
	if (cost > space->allowance)
		return false;
	space->allowance -= cost;
	return true;
}

void disk_space_allow(struct disk_space *space, const struct disk *disk, uint64_t bytes)
{
	const uint64_t free = reserve_measure(space->reserve_fd, written_fd(disk)).free;

	space->allowance = bytes;
	space->allowance_floor = free - min_u64(free, 2 * bytes);
}

void disk_space_show_waiting(struct disk_space *space, const struct disk *disk, bool is_waiting)
{
	if (space->reserve_fd < 0 || space->shows_waiting == is_waiting)
		return;

	struct flock lock = reserve_lock_of(examine(disk).st_ino, is_waiting ? F_RDLCK : F_UNLCK);
	(void)fcntl(space->reserve_fd, F_OFD_SETLK, &lock);
	space->shows_waiting = is_waiting;
}

void disk_space_forget(struct disk_space *space, const struct disk *disk)
{
	disk_space_show_waiting(space, disk, false);
	space->unchecked = 0;
	space->is_low = false;
}
