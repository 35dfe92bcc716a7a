#include "service/core/transitions.h"

#include <stdatomic.h>

#include "sandbox/exec/job_file.h"
#include "service/core/engine.h"
#include "service/core/network_policy.h"
#include "service/core/shell.h"
#include "service/core/warm_pool.h"

void transition_log(const struct instance *inst, const char *event, const char *reason)
{
	service_count_event(inst->service, event);
	log_event("info", event,
		  json_pack("{ss ss ss*}", "sandbox", inst->id, "tenant", inst->tenant, "reason",
			    reason));
}

void transition_forget(struct instance *inst, const char *reason)
{
	struct err e;

	if (db_exec(inst->service->db, &e, "DELETE FROM sandboxes WHERE id = ?", "s", inst->id) < 0)
		log_failure("kill", inst->id, &e); /* the next start deletes the row */
	instance_unregister(inst);
	fd_drop(&inst->keeper);
	reservation_drop(&inst->reservation);
	transition_log(inst, strcmp(reason, REASON_MOVED) ? "kill" : "leave", reason);
}

int transition_discard(struct instance *inst, const char *reason, struct err *e)
{
	if (strcmp(reason, REASON_MOVED) == 0)
		job_files_remove_all(&inst->sandbox.record);
	if (sandbox_remove(&inst->sandbox, e) < 0)
		return -1;
	/* A stalled request may hold the folder for long, and its files no longer count. */
	record_remove_strays(&(struct record){ .dir = inst->sandbox.record.dir });
	transition_forget(inst, reason);
	capacity_update_storage(inst->service, inst->tenant);
	return 0;
}

int transition_refresh(struct instance *inst, struct err *e)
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
			transition_forget(inst, "removed");
		return instance_fail_not_found(inst->id, e);
	}
	if (state == SANDBOX_RUNNING)
		inst->keeper = keeper_connect(record, e);

	enum reservation_level level = inst->state.is_paused ? RESERVED_PAUSED : RESERVED_ASLEEP;
	if (inst->keeper >= 0) {
		record_set_flag(record, AWAKE_FILE);
		level = RESERVED_AWAKE;
	}
	reservation_set(inst->service, &inst->reservation, inst->tenant, level, inst->size);

	scoped_lock(&inst->service->lock);
	inst->state.is_awake = inst->keeper >= 0;
	return state < 0 ? -1 : 0;
}

int transition_apply_rules(struct instance *inst, struct err *e)
{
	json_t *network = json_object_get(inst->state.secrets, "network");

	if (atomic_exchange(&inst->has_stale_secrets, false))
		inst->has_rules = false;
	/* The operator may have started this keeper by hand, while other nodes could take it. */
	if (!inst->has_rules && inst->keeper >= 0 &&
	    call_hook(inst->service, withdraw, inst, e) < 0)
		return -1;
	if (!inst->has_rules &&
	    network_policy_apply(inst->service, &inst->sandbox, inst->tenant, network, e) < 0)
		return -1;
	inst->has_rules = inst->keeper >= 0;
	return 0;
}

void transition_restart_services(struct instance *inst)
{
	struct err e;

	if (shell_start_services(&inst->sandbox.record, &e) < 0)
		log_failure("start", inst->id, &e);
}

int transition_wake(struct instance *inst, struct err *e)
{
	struct service *service = inst->service;
	bool has_booted = false;
	struct err ignored;

	if (inst->keeper >= 0)
		return transition_apply_rules(inst, e);
	if (call_hook(service, check_open, e) < 0 ||
	    pools_make_room(service, &inst->reservation, inst->tenant, inst->size, e) < 0)
		return -1;
	/* The rules go first too, since the operator's policy may have narrowed meanwhile. */
	if (call_hook(service, withdraw, inst, e) < 0 || transition_apply_rules(inst, e) < 0 ||
	    engine_resume(&inst->sandbox.record, &has_booted, e) < 0) {
		if (transition_refresh(inst, &ignored) == 0)
			call_hook(service, release, inst, &ignored);
		if (service->fleet.node_name && err_is_server_fault(e))
			return wrap(e, "node '%s'", service->fleet.node_name);
		return -1;
	}
	if (transition_refresh(inst, e) < 0 || transition_apply_rules(inst, e) < 0)
		return -1;
	if (has_booted)
		transition_restart_services(inst);
	transition_log(inst, inst->state.is_paused ? "resume" : "wake",
		       has_booted ? "booted" : NULL);
	return 0;
}

int transition_sleep(struct instance *inst, struct err *e)
{
	const int result = inst->keeper < 0 ? 0 : sandbox_pause(&inst->sandbox, e);
	struct err ignored;

	if (result == 0)
		unlinkat(inst->sandbox.record.dir, AWAKE_FILE, 0);
	inst->released_ms = 0;
	fd_drop(&inst->keeper);
	return transition_refresh(inst, result < 0 ? &ignored : e) < 0 ? -1 : result;
}
