/*
 * The cgroups of a sandbox's monitor and proxy. They are optional: where the host allows none, or
 * one cannot be made, it is NULL, and its process stays in the keeper's cgroup.
 */
#pragma once

#include "base/err.h"

/* 0 leaves a setting as the kernel has it. */
struct cgroup_limits {
	uint64_t cpu_weight, memory_high, memory_max, threads;
};

struct cgroup;

/* Opens the cgroup that cgroup_create() needs, and readies it. Returns -1 if there is none. */
int cgroup_prepare_parent(void);
/* Borrows @parent. The cgroup lasts until cgroup_remove(), or else a sweep after our end. */
struct cgroup *cgroup_create(int parent, const char *role, const char *sandbox_id,
			     const struct cgroup_limits *limits);
/* Its processes must have been reaped. */
void cgroup_remove(struct cgroup **cgroup);

/* For child_start_in(). It is -1 for NULL. */
int cgroup_fd(const struct cgroup *cgroup);
/* Fails, with the cause, if the OOM killer has ended its process, which is called @name. */
must_check int cgroup_check_oom(const struct cgroup *cgroup, const char *name, struct err *e);
