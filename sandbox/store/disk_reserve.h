/*
 * Keeps space in the store for pauses, syncs and the audit trail. Guests' drives leave a reserve
 * free (base/disk_reserve.h), which grows by the memory of each running sandbox. Other programs do
 * not, so the reserve file also takes up some space, which is given back when the disk is full.
 */
#pragma once

#include "base/disk_reserve.h"

#define RESERVE_SMALL_NEED (512 * KiB) /* for descriptions, folders and lines of the trail */

/* For a monitor. Returns -1 if the store has no reserve file, and none can be made. */
int reserve_open(void);

/* Grows the reserve by a sandbox's memory, if it can. A process has at most one such claim. */
void reserve_claim(uint32_t memory_mib);
void reserve_release(void);

/* Shrinks the reserve file until @bytes are free, or its spare space is used up. */
void reserve_release_spare(uint64_t bytes);

struct space reserve_space(void);
/* Whether the free space is below the reserve. */
bool reserve_is_reached(void);
/* Whether a monitor's writes to the file with this inode number wait for space. */
bool reserve_blocks_writes(uint64_t inode);
