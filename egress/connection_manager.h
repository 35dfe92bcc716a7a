/* Runs all tunnels: their sockets, their deadlines, the caps that they share, and their reports. */
#pragma once

#include "base/loop.h"
#include "egress/policy.h"
#include "egress/secrets.h"

/* Takes calls from EGRESS_CALLS_FD. The process exits once it has long had none. */
must_check int switchboard_open(struct loop *loop, const struct policy *policy,
				const struct secrets *secrets, struct err *e);
/* Call this when the policy has changed. */
void switchboard_review(void);
/* Ends and reports every tunnel, and exits. */
_Noreturn void switchboard_close(void);
