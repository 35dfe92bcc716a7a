/* Landlock rules, which confine the monitor even where a path leads out of the jail. */
#pragma once

#include "jailer/minimal_jail.h"

/*
 * Confines the caller to plain files and sockets under its root, and lets it execute only @program.
 * On a kernel without Landlock this does nothing. It needs CAP_SYS_ADMIN.
 */
must_check int landlock_confine(int program, struct err *e);
/* The same, but to the folders that are bound in its root. This needs Linux 5.19. */
must_check int landlock_confine_to(const struct jail_folders *folders, int program, struct err *e);
