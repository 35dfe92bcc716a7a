/*
 * Gives each command a cgroup, which holds all its descendants. A shared limit reserves memory for
 * the agent. Without kernel support a command's cgroup is NULL, which all functions accept.
 */
#pragma once

#include <sys/types.h>

#include "base/loop.h"
#include "proto/agent.h"

struct cgroup;

/* Makes the next command's cgroup ahead of time, which speeds up a clone's first command. */
void cgroups_prepare(struct loop *loop);
/* Kills every command, and waits until they are gone. */
void cgroups_kill_all(void);

uint64_t cgroups_cpu_us(void);

/* All processes in the cgroup are killed if they try to exceed @process_max. */
struct cgroup *cgroup_take(struct loop *loop, uint64_t process_max);
pid_t cgroup_fork(const struct cgroup *cgroup);
void cgroup_kill(const struct cgroup *cgroup);
/* Fills in the peak memory use, and any limit that a failed command has hit. */
void cgroup_report(const struct cgroup *cgroup, struct agent_exited *exited);
/* The cgroup is removed once its last process has ended. */
void cgroup_release(struct cgroup *cgroup);
