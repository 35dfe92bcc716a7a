/* Spares the fuzzer the kernel's slowest calls: syncs, and closing an inotify instance. */
#pragma once

#include "base/util.h"

/* For a new server, which must get none of the last one's watches and events. */
void inotify_reset(bool is_available);
