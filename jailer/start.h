/* Builds a jail, and starts the monitor in it; or else leaves the host as it was. */
#pragma once

#include "jailer/options.h"

/* Reports its own errors, and returns the exit status, unless this process becomes the monitor. */
int start_monitor(const struct options *options);
