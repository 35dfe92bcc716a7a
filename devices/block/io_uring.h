/*
 * The Async engine: a disk's jobs, run side by side by io_uring. The ring is restricted to reading,
 * writing and syncing the disk's own files, since seccomp cannot see what goes through it.
 */
#pragma once

#include "devices/block/disk.h"

struct disk_ring;

struct disk_ring *disk_ring_create(struct disk *disk, struct err *e);
/* Every job must have been reaped before either of these. */
void disk_ring_destroy(struct disk_ring *ring);
/* Turns the ring to the files of a disk that is about to take the place of its own. */
must_check int disk_ring_use_files(struct disk_ring *ring, const struct disk *disk, struct err *e);

/* Readable while there is something to reap. */
int disk_ring_fd(const struct disk_ring *ring);

/*
 * Copies @job, which must stay one of at most VIRTQ_SIZE_MAX under way. Sets errno and returns -1
 * if it cannot begin, and returns 0 if there was nothing to do.
 */
must_check int disk_ring_start(struct disk_ring *ring, const struct disk_job *job, void *owner);
/* Hands the kernel what was started. Returns false if it has to be called again. */
bool disk_ring_submit(struct disk_ring *ring);

/* Returns the owner of a job that is over, with its errno or 0, or NULL if there is none yet. */
void *disk_ring_reap(struct disk_ring *ring, int *error);
/* Submits, and waits until there is something to reap. */
void disk_ring_wait(struct disk_ring *ring);
