/* What a forked child does to start afresh. */
#pragma once

#include "base/util.h"

/* For helper programs. A user's PATH may lead into a folder that a guest has written. */
#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"

/*
 * Gives each of @fds its index as its number, with /dev/null for -1, and closes all others. The
 * child also gets a session of its own, and no blocked signal. Sets errno on failure.
 */
must_check int child_detach(const int *fds, size_t count);

/* Waits, and returns the status that wait() gives. */
int child_wait(int pid);

/* Reaps the children that have ended, and has the kernel reap those that end from now on. */
void children_reap_unasked(void);
/* Undoes that, so that child_wait() works again. */
void children_keep_status(void);
