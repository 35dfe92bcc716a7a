/* Starts the helper programs that were installed with this one. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

enum helper { HELPER_VMM, HELPER_EGRESS, HELPER_FS, HELPER_COUNT };
/*
 * For the keeper. Returns a borrowed descriptor for execveat(). It stays open, so the keeper goes
 * on with the helper of its own release after an upgrade has replaced the file.
 */
int installed_helper(enum helper helper, struct err *e);

enum spawn_mode {
	SPAWN_INHERITS_FDS, /* that lack FD_CLOEXEC, for a path such as /dev/fd/63 */
	SPAWN_CLOSES_FDS,
	SPAWN_DETACHED, /* also leaves our session, folder and variables, which may hold secrets */
};

/*
 * Starts the installed program @argv[0], which is safe in a program with threads. Each of @fds gets
 * its index as its number, with /dev/null for -1.
 */
pid_t installed_spawn(char *const *argv, const int *fds, int count, enum spawn_mode mode,
		      struct err *e);
