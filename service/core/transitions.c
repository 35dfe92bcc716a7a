#include "service/core/transitions.h"

#include <stdatomic.h>
#include <sys/stat.h>

#include "service/core/network_policy.h"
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
	/* A stalled request may keep the sandbox open for long, and its files no longer count. */
	if (sandbox_purge(inst->sandbox, strcmp(reason, REASON_MOVED) == 0, e) < 0)
		return -1;
	transition_forget(inst, reason);
	capacity_update_storage(inst->service, inst->tenant);
	return 0;
}

void transition_flag_awake(const struct instance *inst)
{
	mknodat(sandbox_dir(inst->sandbox), AWAKE_FILE, S_IFREG | 0600, 0);
}

int transition_refresh(struct instance *inst, struct err *e)
{
	if (!inst->state.is_gone && inst->keeper >= 0 &&
	    poll(&(struct pollfd){ inst->keeper, POLLIN }, 1, 0) == 0)
		return 0;
	fd_drop(&inst->keeper);
	inst->has_rules = false;

	const int state = inst->state.is_gone ? SANDBOX_REMOVED : sandbox_state(inst->sandbox, e);
	if (state == SANDBOX_REMOVED) {
		if (!inst->state.is_gone)
			transition_forget(inst, "removed");
		return instance_fail_not_found(inst->id, e);
	}
	if (state == SANDBOX_RUNNING)
		inst->keeper = sandbox_watch(inst->sandbox, e);

	enum reservation_level level = inst->state.is_paused ? RESERVED_PAUSED : RESERVED_ASLEEP;
	if (inst->keeper >= 0) {
		transition_flag_awake(inst);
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
	    network_policy_apply(inst->service, inst->sandbox, inst->tenant, network, e) < 0)
		return -1;
	inst->has_rules = inst->keeper >= 0;
	return 0;
}

void transition_restart_services(struct instance *inst)
{
	struct err e;

	if (sandbox_start_services(inst->sandbox, &e) < 0)
		log_failure("start", inst->id, &e);
}

/* Returns 1 if the guest has booted. */
static int resume(struct instance *inst, struct err *e)
{
	/* The rules go first too, since the operator's policy may have narrowed meanwhile. */
	if (call_hook(inst->service, withdraw, inst, e) < 0 || transition_apply_rules(inst, e) < 0)
		return -1;

	const int has_booted = sandbox_resume(inst->sandbox, e);
	return has_booted < 0 ? fail_start(e) : has_booted;
}

int transition_wake(struct instance *inst, struct err *e)
{
	struct service *service = inst->service;
	struct err ignored;

	if (inst->keeper >= 0)
		return transition_apply_rules(inst, e);
	if (call_hook(service, check_open, e) < 0 ||
	    pools_reserve(service, &inst->reservation, inst->tenant, inst->size, e) < 0)
		return -1;

	const int has_booted = resume(inst, e);
	if (has_booted < 0) {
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
	const bool has_failed = inst->keeper >= 0 && sandbox_pause(inst->sandbox, e) < 0;
	struct err ignored;

	if (!has_failed)
		unlinkat(sandbox_dir(inst->sandbox), AWAKE_FILE, 0);
	inst->released_ms = 0;
	fd_drop(&inst->keeper);

	const int result = transition_refresh(inst, has_failed ? &ignored : e);
	return has_failed ? blame_server(e) : result;
}
