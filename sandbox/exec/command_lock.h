/*
 * A client has a file in the sandbox's folder, and a lock, for each command that it runs. A file
 * without its lock tells the keeper, also after a pause, of a command whose client has died.
 */
#pragma once

#include "sandbox/store/record.h"

/* Returns the lock. */
int command_lock_take(const struct record *record, uint64_t command_id, struct err *e);
void command_lock_remove(const struct record *record, uint64_t command_id);

struct command_locks {
	size_t held;
	uint64_t orphan; /* a command whose lock is not held; or 0 */
	bool has_jobs;	 /* the folder has a file of sandbox/exec/job_file.h */
};

struct command_locks command_locks_scan(const struct record *record);
