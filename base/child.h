/* What a forked child does to start afresh. */
#pragma once

#include "base/util.h"

/*
 * Gives each of @fds its index as its number, with /dev/null for -1, and closes all others. The
 * child also gets a session of its own, and no blocked signal. Sets errno on failure.
 */
must_check int child_detach(const int *fds, size_t count);

/* Waits, and returns the status that wait() gives. */
int child_wait(int pid);
