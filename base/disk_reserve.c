#include "base/disk_reserve.h"

#include <sys/statfs.h>
#include <sys/uio.h>

#define RESERVE_SHARE_MAX 4 /* a small file system keeps a quarter */

struct space reserve_measure(int reserve_fd, int fd)
{
	uint64_t extra = 0;
	struct statfs fs;

	if (fstatfs(fd, &fs) < 0 || !fs.f_blocks)
		return (struct space){ .free = INT64_MAX };
	(void)!preadv(reserve_fd, &(struct iovec){ &extra, sizeof(extra) }, 1, 0);

	const uint64_t total = fs.f_blocks * fs.f_frsize, limit = total / RESERVE_SHARE_MAX;
	return (struct space){
		.total = total,
		.free = fs.f_bavail * fs.f_frsize,
		.reserve = min_u64(RESERVE_MIN + min_u64(extra, limit), limit),
		.floor = min_u64(RESERVE_MIN, limit) / 2,
	};
}
