/* The steps that changes of a box's state are made of. Each is taken in the box's turn. */
#pragma once

#include "service/core/instance.h"

#define REASON_MOVED "moved"
/* A file in the folder of a sandbox that has run since the service last paused or hibernated it. */
#define AWAKE_FILE "awake"

/* It may have crashed, or the operator may have used `wick` on it. Fails with 404 if it is gone. */
must_check int step_observe(struct box *box, struct err *e);
must_check int step_wake(struct box *box, struct err *e);
must_check int step_sleep(struct box *box, struct err *e);
/* Unless its keeper has them already. */
must_check int step_give_rules(struct box *box, struct err *e);
void step_restart_services(struct box *box);

/* In a fleet, one that sleeps is in the bucket too. These fail with 404 if it has been taken. */
must_check int step_offer(struct box *box, struct err *e);
must_check int step_withdraw(struct box *box, struct err *e);

must_check int step_discard(struct box *box, const char *reason, struct err *e);
/* The same, for one that has left the store already. */
void step_forget(struct box *box, const char *reason);
/* Logs and counts. @reason may be NULL. */
void step_tell(const struct box *box, const char *event, const char *reason);

/* From now on, no sandbox is made, woken or adopted. */
void steps_close(void);
must_check int steps_check_open(struct err *e);
