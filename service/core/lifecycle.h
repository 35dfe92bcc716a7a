/* The changes of an instance's state. Each waits for the instance's turn. */
#pragma once

#include "service/core/instance.h"

/* A sandbox that runs, and is nobody's yet. */
struct unassigned {
	struct sandbox sandbox;
	struct reservation reservation;
	int keeper;
	bool has_booted;
};

#define UNASSIGNED_INIT { SANDBOX_INIT, .keeper = -1 }
void unassigned_discard(struct unassigned *unassigned);
#define scoped_unassigned scoped(unassigned_discard) struct unassigned

/* Uses it up, and returns an instance that lasts. Borrows the JSON. */
struct instance *lifecycle_assign(struct unassigned *unassigned, const char *tenant,
				  json_t *metadata, json_t *secrets, json_int_t timeout_s,
				  struct err *e);
must_check int lifecycle_kill(struct instance *inst, const char *reason, struct err *e);

/* Fails with 409 if it is paused. */
must_check int lifecycle_pause(struct instance *inst, bool keeps_memory, const char *reason,
			       struct err *e);
/* Makes it last for @timeout_s at least. Returns 1 if it was paused. */
must_check int lifecycle_resume(struct instance *inst, json_int_t timeout_s, bool keeps_memory,
				struct err *e);
must_check int lifecycle_set_timeout(struct instance *inst, json_int_t timeout_s, struct err *e);
must_check int lifecycle_set_network(struct instance *inst, json_t *network, struct err *e);
/* For those of the tenant's that have its secrets in their rules. */
void lifecycle_renew_secrets(const char *tenant);

/* Makes a copy of one that is not paused, which the caller discards whatever the result. */
must_check int lifecycle_copy(struct instance *inst, struct unassigned *copy, bool is_snapshot,
			      struct err *e);

/* A use of a guest that runs. */
struct stay {
	struct instance *inst;
	struct record record; /* borrows the folder */
	json_t *secrets;
	bool is_activity;
};

/* Wakes it, and keeps it awake. Fails with 502 if it is paused or gone. */
must_check int stay_begin(struct stay *stay, struct instance *inst, struct err *e);
/* Neither. Returns whether it is awake. */
bool stay_peek(struct stay *stay, struct instance *inst);
void stay_end(struct stay *stay);
#define scoped_stay scoped(stay_end) struct stay

/* Takes note of what others have done to it, and enforces its time-out and its tenant's quotas. */
void lifecycle_reconcile(struct instance *inst);
/* The same, but does nothing where it might have to wait for a guest. */
void lifecycle_reconcile_if_asleep(struct instance *inst);
/* Saves it to disk, unless it has been used since its last activity was at @active_ms. */
void lifecycle_hibernate(struct instance *inst, json_int_t active_ms);
/* Wakes it if something else has saved it, such as a shutdown, since it may have timers. */
must_check int lifecycle_wake_if_interrupted(struct instance *inst, struct err *e);

/* In a fleet, fails with 404 if another node has taken it. */
must_check int lifecycle_check_owner(struct instance *inst, struct err *e);
