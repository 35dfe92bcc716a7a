/* PID 1's duties to the guest as a whole. */
#pragma once

#include "agent/protocol.h"
#include "base/err.h"

/* Leaves the initrd for the image on /dev/vda, and mounts what programs expect there. */
must_check int system_boot(struct err *e);

/* Takes the host's time, and reseeds the kernel's random generator with the host's entropy. */
must_check int system_sync(const struct agent_sync *sync, struct err *e);
