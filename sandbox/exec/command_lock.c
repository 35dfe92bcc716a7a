#include "sandbox/exec/command_lock.h"

#include <inttypes.h>

#include "base/fd.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/store.h"

#define PREFIX "command."

static char *file_name(uint64_t command_id)
{
	return xasprintf(PREFIX "%016" PRIx64, command_id);
}

int command_lock_take(const struct record *record, uint64_t command_id, struct err *e)
{
	scoped_heap char *name = file_name(command_id);
	scoped_fd lock = store_lock(name, e);

	if (lock >= 0 && record_set_flag(record, name) < 0)
		return fail_errno(e, "create a file in the store");
	return fd_take(&lock);
}

void command_lock_remove(const struct record *record, uint64_t command_id)
{
	scoped_heap char *name = file_name(command_id);

	unlinkat(record->dir, name, 0);
}

struct command_locks command_locks_scan(const struct record *record)
{
	scoped_listing *listing = listing_open(record->dir, ".");
	struct command_locks locks = { 0 };

	for (const char *name; (name = listing_next(listing));) {
		locks.has_jobs |= strncmp(name, JOB_FILE_PREFIX, strlen(JOB_FILE_PREFIX)) == 0;
		if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
			continue;
		if (store_is_locked(name))
			locks.held++;
		else if (record_has_flag(record, name)) /* or it has just ended */
			locks.orphan = strtoull(name + strlen(PREFIX), NULL, 16);
	}
	return locks;
}
