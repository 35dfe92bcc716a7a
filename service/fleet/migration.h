/* Sandboxes that change their node: on request, when theirs drains, and when it is lost. */
#pragma once

#include "service/core/instance.h"

/* Makes a sandbox that is on offer ours, unless it is so already. */
struct instance *migration_adopt(const char *id, struct err *e);

/*
 * Hands each sandbox over once it is unused, or at @deadline. Another signal cuts it short. Returns
 * whether each is now on another node, or in the bucket.
 */
bool migration_evacuate(int signal_fd, uint64_t deadline);

/* Adopts our part of what lost nodes have left on offer. */
must_check int migration_rescue(struct err *e);
/* Drops our copies of those that other nodes have taken. */
must_check int migration_notice(struct err *e);
/* Settles the ownership records that a crash or an outage has left us without a sandbox. */
must_check int migration_tidy(struct err *e);
