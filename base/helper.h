/* For a process that a sandbox's keeper starts, and that only the keeper should end. */
#pragma once

#include <stddef.h>

/* As child_detach(), but keeps @program open until the exec. Returns its new number, or -1. */
int helper_detach(int program, const int *fds, size_t count);

/*
 * Ignores SIGTERM, SIGINT and SIGHUP, also across an exec. A host that shuts down sends them to
 * every process at once, and a helper must last until the keeper has saved the sandbox.
 */
void helper_ignore_termination(void);
