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

struct jail_folders {
	const struct jail_folder {
		const char *path; /* of a folder or a file, without links; or NULL for none */
		bool is_read_only;
	} *list;
	size_t count;
	const char *own_fds_name; /* where the program finds its /proc/self/fd */
};

/*
 * The same for a file server. In place of /dev/kvm, its root holds each folder under its index. It
 * keeps the caller's ids, and may ignore the mode of any file that the caller could change it for.
 */
pid_t minimal_jail_start_with(const struct jail_folders *folders, int program,
			      char *const *arguments, const int *fds, size_t fd_count, int cgroup,
			      struct err *e);
