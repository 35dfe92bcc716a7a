/*
 * A cgroup for each command, which holds all that it starts. Together they leave the agent some
 * memory. A kernel without cgroups gives no group, and NULL does for one everywhere.
 */
#pragma once

#include <sys/types.h>

#include "base/loop.h"
#include "proto/agent.h"

struct group;

/* Makes the next command's group ahead of time, so that a clone need not. */
void groups_prepare(struct loop *loop);
/* Kills every command, and waits until they are gone. */
void groups_kill_all(void);

uint64_t groups_cpu_us(void);

/* All in the group are killed if they try to pass @process_max. */
struct group *group_take(struct loop *loop, uint64_t process_max);
pid_t group_fork(const struct group *group);
void group_kill(const struct group *group);
/* Fills in the peak, and the limit that a failed command has met. */
void group_report(const struct group *group, struct agent_exited *exited);
/* The group lasts until its last process has ended. */
void group_release(struct group *group);
