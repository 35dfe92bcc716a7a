/* What this host offers a jail. Nothing here changes anything, so `wick doctor` asks too. */
#pragma once

#include "base/err.h"

/* The minor number of a device in /proc/misc, or -1. */
int host_misc_minor(const char *name);

/* The version of Landlock's interface, or 0 if there is none. */
int host_landlock_abi(void);

/* Each of these returns an allocated path, or NULL if there is no such folder. */
char *host_cgroup1_mount(const char *controller);
char *host_cgroup2_mount(void);
char *host_own_cgroup2(void);
/* The highest cgroup, from the caller's own up, that the caller may manage. */
char *host_delegated_cgroup2(struct err *e);

bool host_cgroup2_offers(const char *cgroup, const char *controller);
