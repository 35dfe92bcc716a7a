/* The keeper's work on its guest: starting it from the record, and saving it there. */
#pragma once

#include <sys/stat.h>

#include "sandbox/keeper/vm_requests.h"

/* How a keeper starts and saves its guest. */
struct keeper_mode {
	const char *name;
	bool may_boot;	/* if the memory cannot be restored */
	bool prefaults; /* the working set, if there is one */
	bool is_brief;	/* so dirty pages are not tracked, which makes a save slower */
	bool is_build;	/* of a template, which boots and is saved exactly as it is */
	bool records_working_set;
};

struct guest {
	const struct keeper_mode *mode;
	struct record record;
	struct vm vm;
	bool can_diff; /* against the last of the record's memories */
	/* The top layer, when guest_allow_sync() first found the store down to its reserve. */
	struct stat top_when_low;
};

/* Returns 1, with the reason in @why_booted, if it has given up the memory and booted. */
must_check int guest_start(struct guest *guest, struct err *why_booted, struct err *e);

/* After a failure of the next two, the guest runs on, or its monitor is gone. */
/* Leaves the guest paused for good. */
must_check int guest_save(struct guest *guest, struct err *e);
/* Fills @dir with the guest as it is now, and lets it run on. */
must_check int guest_fork(struct guest *guest, int dir, uint64_t *paused_us, struct err *e);

/* Lets the guest write what its page cache may hold, though the store is down to its reserve. */
must_check int guest_allow_sync(struct guest *guest, struct err *e);

/* The agent has a limited time for these. */
void guest_sync(struct guest *guest);
/* Gives up once @interruption is ready to read. Returns whether it was done. */
bool guest_release(struct guest *guest, uint64_t command_id, int interruption);
