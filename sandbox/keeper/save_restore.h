/* Restores or boots a keeper's guest from its record, and saves the guest there. */
#pragma once

#include <sys/stat.h>

#include "sandbox/keeper/file_server_process.h"

struct guest {
	struct record record;
	struct vm vm;
	struct file_server files;
	bool can_diff; /* against the last of the record's memories */
	/* The top layer, when guest_allow_sync() first found the store down to its reserve. */
	struct stat top_when_low;
};

/* Returns 1, with the reason in @why_booted, if it has given up the memory and booted. */
must_check int guest_start(struct guest *guest, struct err *why_booted, struct err *e);

/* Leaves the guest paused. After a failure the guest runs on, or its monitor is gone. */
must_check int guest_save(struct guest *guest, struct err *e);
/* Fills @dir with the guest as it is now, and lets the guest run on. Fails in the same way. */
must_check int guest_fork(struct guest *guest, int dir, uint64_t *paused_us, struct err *e);

/* Lets the guest write what its page cache may hold, though the store is down to its reserve. */
must_check int guest_allow_sync(struct guest *guest, struct err *e);

/* Notes in the record whether the agent has synced the disk in time. */
void guest_sync(struct guest *guest);
/* Kills and forgets a command. Returns false if it gives up, as when @interruption is readable. */
bool guest_release(struct guest *guest, uint64_t command_id, int interruption);
