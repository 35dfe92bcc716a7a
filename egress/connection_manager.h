/* Runs all tunnels: their sockets, their deadlines, the caps that they share, and their reports. */
#pragma once

#include "base/loop.h"
#include "egress/policy.h"
#include "egress/secrets.h"

/* Takes calls from EGRESS_CALLS_FD. The process exits once it has long had none. */
must_check int connection_manager_open(struct loop *loop, const struct policy *policy,
				       const struct secrets *secrets, struct err *e);
/* Call this when the policy has changed. */
void connection_manager_review(void);
/* Ends and reports every tunnel, and exits. */
_Noreturn void connection_manager_close(void);
