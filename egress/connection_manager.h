/* Runs all tunnels: polls their sockets, and enforces their deadlines and the shared limits. */
#pragma once

#include "base/loop.h"
#include "egress/policy.h"
#include "egress/secrets.h"

/* Accepts connections from EGRESS_CALLS_FD. The process exits after a minute without any. */
must_check int connection_manager_open(struct loop *loop, const struct policy *policy,
				       const struct secrets *secrets, struct err *e);
/* Closes the tunnels that a changed policy forbids, and then acknowledges the change. */
void connection_manager_apply_policy(void);
/* Ends and reports every tunnel, and exits. */
_Noreturn void connection_manager_close(void);
