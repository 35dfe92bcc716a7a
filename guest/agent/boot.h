/* PID 1's duties to the guest as a whole. */
#pragma once

#include "base/loop.h"
#include "proto/agent.h"

#define SYSTEM_HOSTNAME "wick"

/* Leaves the initrd for the image on /dev/vda, and mounts what programs expect there. */
must_check int system_boot(struct err *e);
/* For a child, which gets the kernel's limits and not the agent's. */
void system_restore_limits(void);

/* Gives @watch a vsock listener. */
must_check int system_listen_for_host(struct watch *watch, uint32_t port, struct err *e);
/* Returns -1 for any caller but the host. */
int system_accept_host(int listener);

/* Takes the host's time, and reseeds the kernel's random generator with the host's entropy. */
must_check int system_sync(const struct agent_sync *sync, struct err *e);
