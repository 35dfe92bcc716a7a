/* Sandboxes that come from an earlier run or from another node, and that leave for one. */
#pragma once

#include "service/core/instance.h"

must_check int custody_recover(struct err *e);
/* Takes one that is on offer, and that we have no instance for. */
struct instance *custody_adopt(const char *id, struct err *e);

/* Whether losing this node would lose nothing of it. */
bool custody_is_safe(struct instance *inst);
typedef int taker_fn(const char *id, bool was_awake, struct err *e);
/* Returns 1 once another node has it; or 0 if it is in use, unless the call @interrupts. */
must_check int custody_hand_over(struct instance *inst, bool interrupts, taker_fn *find_taker,
				 struct err *e);
