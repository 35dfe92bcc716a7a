#include "sandbox/store/disk_reserve.h"

#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/store/files.h"

#define RESERVE_FILE "reserve"
#define HEADER_SIZE (4 * KiB)
#define SPARE_MAX (64 * MiB)
#define SPARE_SHARE_MAX 32   /* of the file system */
#define LAST_SPARE (2 * MiB) /* only for small needs, such as the audit trail's */
/* From this offset on, each claim locks a range whose length gives its MiB. */
#define CLAIMS_START ((off_t)RESERVE_INODES_END)

struct header {
	uint64_t kept;	  /* what monitors read: @claimed, but at most the host's memory */
	uint64_t claimed; /* the memory of the running sandboxes */
};

static int claim_fd = -1;
static uint64_t claim_bytes;

static int open_file(int flags)
{
	scoped_heap char *path = store_path(RESERVE_FILE);

	return path ? open(path, flags | O_CLOEXEC, 0600) : -1;
}

int reserve_open(void)
{
	return open_file(O_RDONLY | O_CREAT);
}

static void add_claim(void *bytes, uint64_t mib)
{
	*(uint64_t *)bytes += mib * MiB;
}

static bool others_have_claims(void)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = CLAIMS_START };

	return fcntl(claim_fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

/*
 * A keeper that is killed leaves its claim in the sum. Counting the locks is slow when there are
 * many, so that is done only where too large a sum could matter.
 */
static void change_claim(struct space space, uint64_t old, uint64_t new)
{
	struct header header = { 0 };

	if (space.free < 2 * space.reserve || !others_have_claims() ||
	    pread_all(claim_fd, &header, sizeof(header), 0) < 0 || header.claimed < old) {
		header.claimed = 0;
		each_lock(claim_fd, CLAIMS_START, INT64_MAX, add_claim, &header.claimed);
	} else {
		header.claimed -= old;
	}
	header.claimed += new;
	header.kept = min_u64(header.claimed, host_memory_mib() * MiB);
	(void)!pwrite_all(claim_fd, &header, sizeof(header), 0);
}

static void refill_spare(struct space space)
{
	const uint64_t spare = min_u64(SPARE_MAX, space.total / SPARE_SHARE_MAX);

	if (spare && space.free > space.floor + spare)
		(void)fallocate(claim_fd, 0, 0, (off_t)spare);
}

void reserve_claim(uint32_t memory_mib)
{
	struct flock lock = { .l_type = F_RDLCK,
			      .l_start = CLAIMS_START + (off_t)(store_random() % BIT(61)),
			      .l_len = memory_mib };
	struct err ignored;

	if (claim_fd >= 0)
		return;

	scoped_fd file_lock = store_lock(RESERVE_FILE, &ignored);
	if (file_lock >= 0)
		claim_fd = open_file(O_RDWR | O_CREAT);
	if (claim_fd < 0)
		return;

	const struct space space = reserve_measure(claim_fd, claim_fd);
	claim_bytes = memory_mib * MiB;
	change_claim(space, 0, claim_bytes);
	(void)fcntl(claim_fd, F_OFD_SETLK, &lock);
	refill_spare(space);
}

void reserve_release(void)
{
	struct err ignored;

	if (claim_fd < 0)
		return;

	scoped_fd lock = store_lock(RESERVE_FILE, &ignored);
	change_claim(reserve_measure(claim_fd, claim_fd), claim_bytes, 0);
	fd_drop(&claim_fd);
}

void reserve_release_spare(uint64_t bytes)
{
	scoped_fd fd = open_file(O_RDWR);
	const uint64_t free = reserve_measure(fd, fd).free;
	const uint64_t least = bytes < LAST_SPARE ? HEADER_SIZE : LAST_SPARE;
	struct stat st;

	if (free >= bytes || fstat(fd, &st) < 0 || (uint64_t)st.st_size <= least)
		return;
	if (ftruncate(fd, (off_t)(st.st_size - min_u64(bytes - free, st.st_size - least))) == 0)
		fsync(fd); /* ext4 reuses blocks only once their release is in its journal */
}

struct space reserve_space(void)
{
	scoped_fd fd = open_file(O_RDONLY);

	return reserve_measure(fd, fd);
}

bool reserve_is_reached(void)
{
	const struct space space = reserve_space();

	return space.free < space.reserve;
}

bool reserve_blocks_writes(uint64_t inode)
{
	struct flock lock = reserve_lock_of(inode, F_WRLCK);
	scoped_fd fd = open_file(O_RDONLY);

	return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
