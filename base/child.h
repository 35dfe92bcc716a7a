/* Starting child processes afresh, and collecting them. */
#pragma once

#include "base/util.h"

/* For helper programs. A user's PATH may lead into a folder that a guest has written. */
#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"

/*
 * As clone() with @flags and no new stack, but the child begins in @cgroup, a folder of cgroup v2.
 * Moving it there afterwards would wait for an RCU grace period. The caller has one thread.
 */
int child_clone_into(int cgroup, uint64_t flags);
/* The same, for a @cgroup that is optional or -1. It falls back on moving the child. */
int child_start_in(int cgroup, uint64_t flags);

/*
 * Gives each of @fds its index as its number, with /dev/null for -1, and closes all others. The
 * child also gets a session of its own, and no blocked signal. Sets errno on failure.
 */
must_check int child_detach(const int *fds, size_t count);
/* As child_detach(), but keeps @program open until the exec. Returns its new number, or -1. */
must_check int child_detach_for_exec(int program, const int *fds, size_t count);

/*
 * Ignores SIGTERM, SIGINT and SIGHUP, also across an exec. A host that shuts down sends them to
 * every process at once, and a keeper's children must last until it has saved the sandbox.
 */
void child_ignore_termination(void);

/* Waits, and returns the status that wait() gives. */
int child_wait(int pid);

/* Reaps the children that have ended, and has the kernel reap those that end from now on. */
void children_reap_unasked(void);
/* Undoes children_reap_unasked(), so that child_wait() works again. */
void children_keep_status(void);
