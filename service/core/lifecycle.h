/* An instance's life cycle, from its creation to its end. Each call takes the instance's lock. */
#pragma once

#include "service/core/instance.h"
#include "service/core/unassigned_sandbox.h"

#define EVENT_RECONCILE "tend" /* in the log */

/* Consumes @unassigned, and stores it as an instance for the "timeout" of @metadata. */
struct instance *lifecycle_assign(struct service *service, struct unassigned *unassigned,
				  const char *tenant, json_t *metadata, json_t *secrets,
				  struct err *e);
must_check int lifecycle_kill(struct instance *inst, struct err *e);
/* Fails with ERR_CONFLICT if the instance is paused already. */
must_check int lifecycle_pause(struct instance *inst, bool keeps_memory, struct err *e);
/* Makes the instance last for at least @timeout_s. Returns 1 if it was paused. */
must_check int lifecycle_resume(struct instance *inst, json_int_t timeout_s, bool keeps_memory,
				struct err *e);
must_check int lifecycle_set_timeout(struct instance *inst, json_int_t timeout_s, struct err *e);
must_check int lifecycle_set_network(struct instance *inst, json_t *network, struct err *e);
/* Gives the tenant's present secrets to its running instances whose rules may use them. */
void lifecycle_renew_secrets(struct service *service, const char *tenant);
/* Makes a snapshot or a fork, which the caller discards whatever the result. */
must_check int lifecycle_copy(struct instance *inst, struct unassigned *copy, bool is_snapshot,
			      struct err *e);
/* In a fleet, fails with ERR_NOT_FOUND if another node has taken the sandbox. */
must_check int lifecycle_check_owner(struct instance *inst, struct err *e);

/*
 * Notices what others have done to the sandbox, and enforces its time-out and the quotas. With
 * @only_if_asleep, does nothing where it might have to wait for a guest.
 */
void lifecycle_reconcile(struct instance *inst, bool only_if_asleep);

/* Saves the guest to disk, unless there has been activity since that at @active_ms. */
void lifecycle_hibernate(struct instance *inst, json_int_t active_ms);
/* Wakes a guest that something else has saved, such as a shutdown, since it may have timers. */
must_check int lifecycle_wake_if_interrupted(struct instance *inst, struct err *e);

/* A reference to a running guest, through which one command at a time can run. */
struct guest_ref {
	struct instance *instance;
	json_t *secrets;
	struct cancellation cancellation;
	struct exec_session *session; /* or NULL */
	bool keeps_awake;
};

/* Wakes the guest, and keeps it awake. Fails with ERR_UNREACHABLE if it is paused or gone. */
struct guest_ref *guest_ref_take(struct instance *inst, struct err *e);
/* Takes a reference without waking the guest or keeping it awake. NULL if it does not run. */
struct guest_ref *guest_ref_peek(struct instance *inst);
void guest_ref_drop(struct guest_ref **guest);
#define scoped_guest_ref scoped(guest_ref_drop) struct guest_ref
