/*
 * A jail with no folder, for a monitor that is passed every file. Its root is a private tmpfs that
 * holds only /dev/kvm, so it leaves nothing on the host, and it ends with its parent.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/*
 * Runs a static program, in namespaces of its own, with @fds as its descriptors from 0 on, and
 * returns its PID. It starts in @cgroup, unless that is -1. A failure inside the jail is printed on
 * its standard error, and reaches @e only if that is in shared memory. The caller has one thread.
 */
pid_t minimal_jail_start(int program, char *const *arguments, const int *fds, size_t fd_count,
			 int cgroup, struct err *e);
