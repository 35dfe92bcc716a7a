/* What this host offers a jail. Nothing here changes anything, so `wick doctor` asks too. */
#pragma once

#include "base/err.h"

/* The minor number of a device in /proc/misc, or -1. */
int host_misc_minor(const char *name);

/* The version of Landlock's interface, or 0 if there is none. */
int host_landlock_abi(void);

/* Whether a system call has failed as it would under a seccomp filter or a security module. */
static inline bool host_has_refused(const struct err *e)
{
	return e->errnum == EPERM || e->errnum == EACCES || e->errnum == ENOSYS;
}

/* Each of these returns an allocated path, or NULL if there is no such folder. */
char *host_cgroup1_mount(const char *controller);
char *host_cgroup2_mount(void);
char *host_own_cgroup2(void);
/* The highest cgroup, from the caller's own up, that the caller may manage. */
char *host_delegated_cgroup2(struct err *e);

bool host_cgroup2_offers(const char *cgroup, const char *controller);
