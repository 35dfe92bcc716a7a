/* Makes a restored or forked guest a new machine, with its own clock, entropy and ids. */
#pragma once

#include "base/err.h"
#include "proto/agent.h"

must_check int clone_refresh_init(struct err *e);

/* Takes the host's time, and reseeds the kernel's random generator with the host's entropy. */
must_check int clone_sync(const struct agent_sync *sync, struct err *e);

/*
 * Renews the boot id, and the machine id if the disk has one. Call these after clone_sync(). A
 * guest that has taken /proc or /dev apart keeps its ids.
 */
void clone_renew_boot_id(void);
void clone_renew_machine_id(void);
