/* The host's side of a drive: a raw image, alone or as the read-only base of some layers. */
#pragma once

#include "base/net/unix_socket.h"
#include "devices/block/disk_layer.h"
#include "devices/config.h"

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

/* Level 0 is the base, and the others are the layers. */
int disk_level_fd(const struct disk *disk, size_t level);

/* Moves whole sectors, in at most VIRTQ_SIZE_MAX pieces or none, and may then sync the disk. */
struct disk_job {
	struct iov_cursor data;
	uint64_t sector;
	bool writes, flushes;
};

/* The part of a job that lies in one place of one file. */
struct disk_run {
	size_t level;
	uint64_t offset, len;
};

/* Everything below sets errno if it returns -1. */
must_check int disk_run_job(struct disk *disk, struct disk_job *job);

/* The steps of a job, for an engine that moves the data itself. The last advances the sector. */
must_check int disk_check(const struct disk *disk, const struct disk_job *job);
must_check int disk_begin_run(struct disk *disk, const struct disk_job *job, struct disk_run *run);
must_check int disk_end_run(struct disk *disk, struct disk_job *job, const struct disk_run *run);

/* Zeroes sectors and frees their space. Fails with EOPNOTSUPP where files cannot have holes. */
must_check int disk_zero(struct disk *disk, uint64_t sector, uint64_t count);
must_check int disk_flush(struct disk *disk);
/* The first step of a flush, which another thread may take while the disk is in use. */
must_check int disk_sync_file(const struct disk *disk);

/* Whether the top layer holds sectors that its file will show only after the next flush. */
bool disk_has_unsaved_bits(const struct disk *disk);
/* Linux drops the pages that a sync could not write, so a lack of space there is final: EIO. */
int disk_flush_error(int error);
