/* The jail's cgroup, PARENT/ID: one in v2, and in v1 one in each hierarchy that has a setting. */
#pragma once

#include "jailer/options.h"
#include "jailer/undo_log.h"

struct cgroup {
	/* From the top of the hierarchy, or of its delegated part, down to the jail's own. */
	struct dir levels[1 + CGROUP_PARENT_DEPTH_MAX + 1];
	size_t depth;
};

struct cgroups {
	unsigned version;
	struct cgroup groups[CGROUP_SETTINGS_MAX];
	size_t count;
	bool started_inside;
};

/* Creates the cgroups, and writes their settings. */
must_check int cgroups_build(struct cgroups *cgroups, const struct options *options,
			     struct undo_log *undo, struct err *e);
/* Like fork(), but where the kernel allows it the child begins inside. */
pid_t cgroups_fork_into(struct cgroups *cgroups);
/* Moves the caller in, unless it began there. */
must_check int cgroups_join(const struct cgroups *cgroups, struct err *e);
/* Moves a process out again, so that the cgroups can be removed. */
void cgroups_evict(const struct cgroups *cgroups, pid_t pid);

/* Removes the jail's cgroups, of either version. Their parents stay. */
must_check int cgroups_remove(const struct options *options, struct err *e);
