/* The steps that changes of an instance's state are made of. Each is taken in the instance's turn.
 */
#pragma once

#include "service/core/instance.h"

#define REASON_MOVED "moved"
/* A file in the folder of a sandbox that has run since the service last paused or hibernated it. */
#define AWAKE_FILE "awake"

/* It may have crashed, or the operator may have used `wick` on it. Fails with 404 if it is gone. */
must_check int step_observe(struct instance *inst, struct err *e);
must_check int step_wake(struct instance *inst, struct err *e);
must_check int step_sleep(struct instance *inst, struct err *e);
/* Unless its keeper has them already. */
must_check int step_give_rules(struct instance *inst, struct err *e);
void step_restart_services(struct instance *inst);

/* In a fleet, one that sleeps is in the bucket too. These fail with 404 if it has been taken. */
must_check int step_offer(struct instance *inst, struct err *e);
must_check int step_withdraw(struct instance *inst, struct err *e);

must_check int step_discard(struct instance *inst, const char *reason, struct err *e);
/* The same, for one that has left the store already. */
void step_forget(struct instance *inst, const char *reason);
/* Logs and counts. @reason may be NULL. */
void step_tell(const struct instance *inst, const char *event, const char *reason);

/* From now on, no sandbox is made, woken or adopted. */
void steps_close(void);
must_check int steps_check_open(struct err *e);
