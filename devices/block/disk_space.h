/* Keeps a drive out of the host's reserve of free space (base/disk_reserve.h). */
#pragma once

#include "devices/block/disk.h"

struct disk_space {
	int reserve_fd;	    /* owned; or -1 if there is no reserve */
	uint64_t unchecked; /* what may be written before the next look */
	bool is_low;
	uint64_t size_when_low; /* of the written file, on the host's disk */
	/* What may be written even below the floor, while this much stays free. */
	uint64_t allowance, allowance_floor;
	bool shows_waiting;
};

/* Whether the host can spare the room for a write of @len bytes. */
bool disk_space_admits(struct disk_space *space, const struct disk *disk, uint64_t len);
/* The allowance ends early if others take as much again, since it was given for what was free. */
void disk_space_allow(struct disk_space *space, const struct disk *disk, uint64_t bytes);
/* Lets whoever else has the reserve file open see that writes wait. */
void disk_space_show_waiting(struct disk_space *space, const struct disk *disk, bool is_waiting);
/* Call before the drive turns to other files. */
void disk_space_forget(struct disk_space *space, const struct disk *disk);
