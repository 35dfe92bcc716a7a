/* Replaces those of the kernel's defaults that a distribution or a container engine replaces. */
#pragma once

#include "base/err.h"

/* Sets sysctls, the modes of devices, and the limits that commands inherit. Needs /proc and /dev.
 */
must_check int defaults_apply(struct err *e);
/* Gives a command its soft limit on open files, in place of the agent's. */
void defaults_limit_command(void);
