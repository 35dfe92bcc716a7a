/*
 * The free space that guests' drives leave to the host. A reserve file begins with eight bytes that
 * give how much to keep beyond the minimum. A drive whose writes wait holds a read lock on the byte
 * of that file whose offset is the inode number of the file that it writes.
 */
#pragma once

#include <fcntl.h>

#include "base/util.h"

#define RESERVE_MIN (256 * MiB)
#define RESERVE_INODES_END BIT(62) /* the later offsets are free for other locks */

/* In bytes. Below the reserve a drive may grow only a little, and below the floor not at all. */
struct space {
	uint64_t total, free, reserve, floor;
};

/* Measures the file system that holds @fd. If it gives no figures, it counts as endless. */
struct space reserve_measure(int reserve_fd, int fd);

static inline struct flock reserve_lock_of(uint64_t inode, short type)
{
	return (struct flock){ .l_type = type,
			       .l_start = (off_t)(inode % RESERVE_INODES_END),
			       .l_len = 1 };
}
