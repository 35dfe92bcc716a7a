#include "service/core/transitions.h"

#include <poll.h>
#include <stdatomic.h>

#include "sandbox/exec/job_file.h"
#include "service/core/engine.h"
#include "service/core/network_policy.h"
#include "service/core/shell.h"
#include "service/core/warm_pool.h"
#include "service/fleet/ownership.h"
#include "service/http/metrics.h"
#include "service/tenants/database.h"

static _Atomic bool is_closed;

void step_tell(const struct instance *inst, const char *event, const char *reason)
{
	metrics_count_event(event);
	log_event("info", event,
		  json_pack("{ss ss ss*}", "sandbox", inst->id, "tenant", inst->tenant, "reason",
			    reason));
}

static enum share_state share_state(const struct instance *inst)
{
	return inst->keeper >= 0     ? RESERVED_AWAKE :
	       inst->state.is_paused ? SHARE_PAUSED :
				       SHARE_ASLEEP;
}

static void publish_state(struct instance *inst)
{
	reservation_set(&inst->reservation, inst->tenant, share_state(inst), inst->size);

	scoped_lock(&instances_lock);
	inst->state.is_awake = inst->keeper >= 0;
}

void step_forget(struct instance *inst, const char *reason)
{
	struct err e;

	if (db_exec(&e, "DELETE FROM sandboxes WHERE id = ?", "s", inst->id) < 0)
		log_failure("kill", inst->id, &e); /* the next start does it */
	instance_unregister(inst);
	fd_drop(&inst->keeper);
	reservation_drop(&inst->reservation);
	step_tell(inst, strcmp(reason, REASON_MOVED) ? "kill" : "leave", reason);
}

static int fail_gone(const struct instance *inst, struct err *e)
{
	return fail_as(e, ERR_NOT_FOUND, "sandbox %s was not found; it may have timed out",
		       inst->id);
}

int step_discard(struct instance *inst, const char *reason, struct err *e)
{
	if (strcmp(reason, REASON_MOVED) == 0)
		job_files_remove_all(&inst->sandbox.record);
	if (sandbox_remove(&inst->sandbox, e) < 0)
		return -1;
	/* A stalled request may hold the folder for long, and its files no longer count. */
	record_remove_strays(&(struct record){ .dir = inst->sandbox.record.dir });
	step_forget(inst, reason);
	capacity_measure_storage(inst->tenant);
	return 0;
}

/* Takes the result of a change to its ownership record. Our copy goes if another node has taken the
 * sandbox. */
static int heed(struct instance *inst, int result, struct err *e)
{
	if (result == 0 || e->code != ERR_MOVED)
		return result;
	return step_discard(inst, REASON_MOVED, e) ?: fail_gone(inst, e);
}

int step_offer(struct instance *inst, struct err *e)
{
	if (!settings.node || inst->keeper >= 0)
		return 0;

	const int result = heed(inst, deed_offer(inst, e), e);
	inst->offered_ms = result < 0 ? 0 : now_ms();
	return result;
}

int step_withdraw(struct instance *inst, struct err *e)
{
	inst->offered_ms = 0;
	return heed(inst, deed_withdraw(inst, e), e);
}

int step_observe(struct instance *inst, struct err *e)
{
	struct record *record = &inst->sandbox.record;

	if (!inst->state.is_gone && inst->keeper >= 0 &&
	    poll(&(struct pollfd){ inst->keeper, POLLIN }, 1, 0) == 0)
		return 0;
	fd_drop(&inst->keeper);
	inst->has_rules = false;

	const int state = inst->state.is_gone ? SANDBOX_REMOVED : keeper_find_state(record, e);
	if (state == SANDBOX_REMOVED) {
		if (!inst->state.is_gone)
			step_forget(inst, "removed");
		return fail_gone(inst, e);
	}
	if (state == SANDBOX_RUNNING)
		inst->keeper = keeper_connect(record, e);
	if (inst->keeper >= 0)
		record_set_flag(record, AWAKE_FILE);
	publish_state(inst);
	return state < 0 ? -1 : 0;
}

/* A keeper that lacks them may be one that the operator has started behind the ownership record's
 * back. */
int step_give_rules(struct instance *inst, struct err *e)
{
	if (atomic_exchange(&inst->has_stale_secrets, false))
		inst->has_rules = false;
	if (!inst->has_rules && inst->keeper >= 0 && step_withdraw(inst, e) < 0)
		return -1;
	if (!inst->has_rules &&
	    network_policy_apply(&inst->sandbox, inst->tenant,
				 json_object_get(inst->state.secrets, "network"), e) < 0)
		return -1;
	inst->has_rules = inst->keeper >= 0;
	return 0;
}

void step_restart_services(struct instance *inst)
{
	struct err e;

	if (shell_start_services(&inst->sandbox.record, &e) < 0)
		log_failure("start", inst->id, &e);
}

void steps_close(void)
{
	is_closed = true;
}

int steps_check_open(struct err *e)
{
	return is_closed ? fail_as(e, ERR_UNAVAILABLE, "node '%s' is stopping; try again",
				   settings.node) :
			   0;
}

/* The rules are given before too, since the operator's may have narrowed meanwhile. */
static int start_guest(struct instance *inst, bool *has_booted, struct err *e)
{
	return step_withdraw(inst, e)		?:
		       step_give_rules(inst, e) ?:
						  engine_resume(&inst->sandbox.record, has_booted, e);
}

int step_wake(struct instance *inst, struct err *e)
{
	bool has_booted = false;
	struct err later;

	if (inst->keeper >= 0)
		return step_give_rules(inst, e);
	if (steps_check_open(e) < 0 ||
	    pools_make_room(&inst->reservation, inst->tenant, inst->size, e) < 0)
		return -1;
	if (start_guest(inst, &has_booted, e) < 0) {
		(void)!(step_observe(inst, &later) ?: step_offer(inst, &later));
		return settings.node && err_is_server_fault(e) ?
			       wrap(e, "node '%s'", settings.node) :
			       -1;
	}
	if (step_observe(inst, e) < 0 || step_give_rules(inst, e) < 0)
		return -1;
	if (has_booted)
		step_restart_services(inst);
	step_tell(inst, inst->state.is_paused ? "resume" : "wake", has_booted ? "booted" : NULL);
	return 0;
}

int step_sleep(struct instance *inst, struct err *e)
{
	struct err later;
	const int result = inst->keeper < 0 ? 0 : sandbox_pause(&inst->sandbox, e);

	if (result == 0)
		unlinkat(inst->sandbox.record.dir, AWAKE_FILE, 0);
	inst->offered_ms = 0;
	fd_drop(&inst->keeper);
	return step_observe(inst, result < 0 ? &later : e) ?: result;
}
