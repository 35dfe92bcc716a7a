/*
 * A client claims each command that it runs, with a file in the sandbox's folder and a lock. A file
 * without its lock tells the keeper, also after a pause, of a command whose client has died.
 */
#pragma once

#include "sandbox/store/record.h"

/* Returns the lock. */
int claim_make(const struct record *record, uint64_t command_id, struct err *e);
void claim_remove(const struct record *record, uint64_t command_id);

struct claims {
	size_t held;
	uint64_t orphan; /* the command of one that is not; or 0 */
	bool has_jobs;	 /* the folder has a file of sandbox/exec/job_file.h */
};

struct claims claims_survey(const struct record *record);
