/* The steps that an instance's life cycle is made of. The caller holds the instance's lock. */
#pragma once

#include "service/core/instance.h"

#define REASON_MOVED "moved"
/* A flag file: the sandbox has run since the service last paused or hibernated it. */
#define AWAKE_FILE "awake"
void transition_flag_awake(const struct instance *inst);

/* Notices a crash, or the operator's use of `wick`. Fails with ERR_NOT_FOUND if it is gone. */
must_check int transition_refresh(struct instance *inst, struct err *e);
must_check int transition_wake(struct instance *inst, struct err *e);
must_check int transition_sleep(struct instance *inst, struct err *e);
/* Gives the keeper the network rules, unless it has them already. */
must_check int transition_apply_rules(struct instance *inst, struct err *e);
void transition_restart_services(struct instance *inst);

/* Removes the sandbox from the store, and forgets the instance. */
must_check int transition_discard(struct instance *inst, const char *reason, struct err *e);
void transition_forget(struct instance *inst, const char *reason);
/* Logs the event, and counts it. @reason may be NULL. */
void transition_log(const struct instance *inst, const char *event, const char *reason);
