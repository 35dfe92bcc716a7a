/* The host's side of a drive: a raw image, alone or as the read-only base of some layers. */
#pragma once

#include "base/unix_socket.h"
#include "devices/config.h"
#include "devices/disk_layer.h"

struct disk {
	int base_fd;
	uint64_t base_size, sectors;
	bool read_only, is_locked;
	size_t layer_count;
	struct disk_layer layers[DRIVE_LAYERS_MAX];
};

/* Close the disk whatever the result. */
must_check int disk_open(struct disk *disk, const struct drive_config *config,
			 const struct passed_fds *passed, struct err *e);
void disk_close(struct disk *disk);

/* Drops or retakes the locks that keep others from writing the files. */
void disk_set_locked(struct disk *disk, bool locked);

/* A snapshot was taken, so the top layer may be copied as it is now. */
void disk_forked(struct disk *disk);

/* These move whole sectors, in at most VIRTQ_SIZE_MAX pieces, or set errno and return -1. */
must_check int disk_read(struct disk *disk, struct iov_cursor *to, uint64_t sector);
must_check int disk_write(struct disk *disk, struct iov_cursor *from, uint64_t sector);
/* Frees the space too. Fails with EOPNOTSUPP on a file system that has no holes. */
must_check int disk_zero(struct disk *disk, uint64_t sector, uint64_t count);
must_check int disk_flush(struct disk *disk);
