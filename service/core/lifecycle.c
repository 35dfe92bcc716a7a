#include "service/core/lifecycle.h"

#include "service/core/transitions.h"
#include "service/core/warm_pool.h"

#define RELEASE_PERIOD_MS (10 * 60 * 1000LL) /* in case a taker's notice was lost */
#define RENEWAL_TIMEOUT_NS NS_PER_S

static int start_and_store(struct instance *inst, bool has_booted, struct err *e)
{
	struct instance_state *state = &inst->state;
	scoped_heap char *encrypted = master_key_encrypt(state->secrets, inst->id);

	if (call_hook(inst->service, check_open, e) < 0 || transition_apply_rules(inst, e) < 0)
		return -1;
	if (has_booted)
		transition_restart_services(inst);
	state->started_ms = state->active_ms = state->reconciled_ms = state->sampled_ms = now_ms();
	state->ends_ms = state->started_ms + number_at(inst->metadata, "timeout") * 1000;
	state->is_awake = true;
	transition_flag_awake(inst);
	if (db_exec(inst->service->db, e, "INSERT INTO sandboxes VALUES (?, ?, 0, ?, ?, ?, ?)",
		    "ssIIjs", inst->id, inst->tenant, state->started_ms, state->ends_ms,
		    inst->metadata, encrypted) < 0)
		return -1;
	return sandbox_keep(inst->sandbox, e) < 0 ? blame_server(e) : 0;
}

struct instance *lifecycle_assign(struct service *service, struct unassigned *unassigned,
				  const char *tenant, json_t *metadata, json_t *secrets,
				  struct err *e)
{
	const struct unassigned made = *unassigned;
	struct instance *inst = instance_new(service, sandbox_id(made.sandbox), tenant, metadata,
					     secrets);
	struct err ignored;

	*unassigned = (struct unassigned)UNASSIGNED_INIT;
	inst->sandbox = made.sandbox;
	inst->reservation = made.reservation;
	inst->keeper = made.keeper;
	inst->size = sandbox_size(made.sandbox);
	if (start_and_store(inst, made.has_booted, e) < 0) {
		(void)!sandbox_remove(inst->sandbox, &ignored);
		transition_forget(inst, "failed");
		instance_unref(&inst);
		return NULL;
	}
	/* The lease ends at the first reconciliation, since ending it now would wake the keeper. */
	instance_register(inst);
	sandbox_audit(inst->sandbox, "assign", json_pack("{ss}", "tenant", tenant));
	transition_log(inst, "create", NULL);

	struct account *account = account_of(&service->accounts, tenant);
	scoped_lock(&service->accounts.lock);
	account->unstored.created++;
	return inst;
}

static int save_state(struct instance *inst, bool is_paused, json_int_t ends_ms, struct err *e)
{
	if (db_exec(inst->service->db, e,
		    "UPDATE sandboxes SET is_paused = ?, ends = ? WHERE id = ?", "IIs",
		    (json_int_t)is_paused, ends_ms, inst->id) < 0)
		return -1;

	scoped_lock(&inst->service->lock);
	inst->state.is_paused = is_paused;
	inst->state.ends_ms = ends_ms;
	return 0;
}

static int kill_locked(struct instance *inst, const char *reason, struct err *e)
{
	const int has_record = call_hook(inst->service, withdraw, inst, e);

	if (has_record < 0 || transition_discard(inst, reason, e) < 0)
		return -1;
	if (has_record && call_hook(inst->service, destroy, inst->id, e) < 0)
		log_failure("kill", inst->id, e); /* the node's next clean-up tries again */
	return 0;
}

int lifecycle_kill(struct instance *inst, struct err *e)
{
	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0 && e->code == ERR_NOT_FOUND)
		return -1;
	return kill_locked(inst, "asked", e);
}

static int check_not_paused(const struct instance *inst, struct err *e)
{
	if (!inst->state.is_paused)
		return 0;
	return fail_as(e, ERR_CONFLICT, "sandbox %s is paused; connect to it first", inst->id);
}

static int pause_locked(struct instance *inst, bool keeps_memory, const char *reason, struct err *e)
{
	const json_int_t ends_ms = inst->state.ends_ms;
	struct err ignored;

	/* Only a running guest can sync again. */
	if (!keeps_memory && sandbox_is_unsynced(inst->sandbox) && transition_wake(inst, e) < 0)
		return -1;
	if (save_state(inst, true, now_ms(), e) < 0)
		return -1;

	int result = transition_sleep(inst, e);
	if (result == 0 && !keeps_memory &&
	    sandbox_drop_memory(inst->sandbox, (struct vm_size){ 0 }, e) < 0)
		result = blame_server(e);
	if (result < 0) {
		(void)!save_state(inst, false, ends_ms, &ignored);
		return -1;
	}
	capacity_update_storage(inst->service, inst->tenant);
	transition_log(inst, "pause", reason);
	return 0;
}

int lifecycle_pause(struct instance *inst, bool keeps_memory, struct err *e)
{
	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0 || check_not_paused(inst, e) < 0 ||
	    pause_locked(inst, keeps_memory, "asked", e) < 0)
		return -1;
	if (call_hook(inst->service, release, inst, e) < 0)
		return wrap(e, "sandbox %s is paused, but only on node '%s' so far", inst->id,
			    inst->service->fleet.node_name);
	return 0;
}

static int resume_locked(struct instance *inst, json_int_t timeout_s, struct err *e)
{
	const bool was_paused = inst->state.is_paused;

	if (was_paused && transition_wake(inst, e) < 0)
		return -1;
	instance_touch(inst, 0);

	const json_int_t ends_ms = now_ms() + timeout_s * 1000;
	if ((was_paused || ends_ms > inst->state.ends_ms) &&
	    save_state(inst, false, ends_ms, e) < 0)
		return -1;
	return call_hook(inst->service, release, inst, e) < 0 ? -1 : was_paused;
}

int lifecycle_resume(struct instance *inst, json_int_t timeout_s, bool keeps_memory, struct err *e)
{
	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0)
		return -1;
	if (inst->state.is_paused && !keeps_memory) {
		if (transition_sleep(inst, e) < 0)
			return -1;
		if (sandbox_force_boot(inst->sandbox, e) < 0)
			return blame_server(e);
	}
	return resume_locked(inst, timeout_s, e);
}

int lifecycle_set_timeout(struct instance *inst, json_int_t timeout_s, struct err *e)
{
	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0 || check_not_paused(inst, e) < 0 ||
	    save_state(inst, false, now_ms() + timeout_s * 1000, e) < 0)
		return -1;
	return call_hook(inst->service, release, inst, e);
}

static int save_network(struct instance *inst, json_t *network, struct err *e)
{
	json_auto_t *secrets = json_copy(inst->state.secrets);

	json_object_set(secrets, "network", network);

	scoped_heap char *encrypted = master_key_encrypt(secrets, inst->id);
	if (db_exec(inst->service->db, e, "UPDATE sandboxes SET sealed = ? WHERE id = ?", "ss",
		    encrypted, inst->id) < 0)
		return -1;

	scoped_lock(&inst->service->lock);
	json_decref(inst->state.secrets);
	inst->state.secrets = json_incref(secrets);
	inst->has_rules = false;
	return 0;
}

int lifecycle_set_network(struct instance *inst, json_t *network, struct err *e)
{
	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0 || save_network(inst, network, e) < 0 ||
	    transition_apply_rules(inst, e) < 0)
		return -1;
	return call_hook(inst->service, release, inst, e);
}

static bool may_use_secrets(struct instance *inst, void *tenant)
{
	json_t *rules = json_object_get(json_object_get(inst->state.secrets, "network"), "rules");

	return strcmp(inst->tenant, tenant) == 0 && inst->state.is_awake && json_object_size(rules);
}

/* A lock's holder may be waiting for its guest. The next holder then applies the rules. */
void lifecycle_renew_secrets(struct service *service, const char *tenant)
{
	const struct timespec deadline = to_timespec(monotonic_ns() + RENEWAL_TIMEOUT_NS);
	scoped_instances users = instances_select(service, may_use_secrets, (void *)tenant);
	struct err e;

	for (size_t i = 0; i < users.count; i++) {
		struct instance *inst = users.items[i];

		inst->has_stale_secrets = true;
		if (pthread_mutex_clocklock(&inst->lock, CLOCK_MONOTONIC, &deadline) != 0)
			continue;
		if ((transition_refresh(inst, &e) < 0 || transition_apply_rules(inst, &e) < 0) &&
		    e.code != ERR_NOT_FOUND)
			log_failure("secret", inst->id, &e);
		pthread_mutex_unlock(&inst->lock);
	}
}

int lifecycle_copy(struct instance *inst, struct unassigned *copy, bool is_snapshot, struct err *e)
{
	struct service *service = inst->service;

	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0 || transition_apply_rules(inst, e) < 0)
		return -1;
	if (is_snapshot) {
		if (capacity_check_spending(service, inst->tenant, e) < 0)
			return -1;
		return unassigned_snapshot(service, copy, inst->sandbox, e);
	}
	if (check_not_paused(inst, e) < 0 ||
	    pools_reserve(service, &copy->reservation, inst->tenant, inst->size, e) < 0)
		return -1;
	return unassigned_fork(service, copy, inst->sandbox, e);
}

int lifecycle_check_owner(struct instance *inst, struct err *e)
{
	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0)
		return -1;
	return call_hook(inst->service, confirm, inst, e);
}

static struct guest_ref *new_guest_ref(struct instance *inst, bool keeps_awake)
{
	struct guest_ref *guest = xzalloc(sizeof(*guest));

	*guest = (struct guest_ref){ .instance = instance_ref(inst),
				     .secrets = json_incref(inst->state.secrets),
				     .keeps_awake = keeps_awake };
	if (keeps_awake)
		instance_touch(inst, 1);
	return guest;
}

static int wake_for_use(struct instance *inst, struct err *e)
{
	if (transition_refresh(inst, e) < 0)
		return -1;
	if (!inst->state.is_paused)
		return transition_wake(inst, e);
	if (flag_at(json_object_get(inst->metadata, "lifecycle"), "autoResume", false))
		return resume_locked(inst, number_at(inst->metadata, "timeout"), e);
	if (call_hook(inst->service, confirm, inst, e) < 0)
		return -1;
	return fail_as(e, ERR_UNREACHABLE,
		       "sandbox %s was not found running: it is paused; connect to it", inst->id);
}

struct guest_ref *guest_ref_take(struct instance *inst, struct err *e)
{
	scoped_lock(&inst->lock);
	if (wake_for_use(inst, e) >= 0)
		return new_guest_ref(inst, true);
	if (e->code == ERR_NOT_FOUND)
		e->code = ERR_UNREACHABLE;
	return NULL;
}

struct guest_ref *guest_ref_peek(struct instance *inst)
{
	struct err ignored;

	scoped_lock(&inst->lock);
	if (transition_refresh(inst, &ignored) < 0 || inst->keeper < 0)
		return NULL;
	return new_guest_ref(inst, false);
}

void guest_ref_drop(struct guest_ref **reference)
{
	scoped_heap struct guest_ref *guest = *reference;

	*reference = NULL;
	if (!guest)
		return;
	exec_close(&guest->session);
	if (guest->keeps_awake)
		instance_touch(guest->instance, -1);
	json_decref(guest->secrets);
	instance_unref(&guest->instance);
}

void lifecycle_hibernate(struct instance *inst, json_int_t active_ms)
{
	scoped_lock(&inst->lock);
	scoped_instance_state state = instance_state(inst);
	struct err e;

	if (inst->keeper < 0 || state.users || state.active_ms != active_ms)
		return;
	instance_touch(inst, 0); /* so that a failure is not retried at once */

	int result = transition_sleep(inst, &e);
	if (result == 0) {
		transition_log(inst, "hibernate", NULL);
		result = call_hook(inst->service, release, inst, &e);
	}
	if (result < 0 && e.code != ERR_NOT_FOUND)
		log_failure(EVENT_RECONCILE, inst->id, &e);
}

int lifecycle_wake_if_interrupted(struct instance *inst, struct err *e)
{
	scoped_lock(&inst->lock);
	if (inst->keeper >= 0 || inst->state.is_gone || inst->state.is_paused ||
	    now_ms() >= inst->state.ends_ms)
		return 0;
	if (faccessat(sandbox_dir(inst->sandbox), AWAKE_FILE, F_OK, 0) < 0 ||
	    sandbox_state(inst->sandbox, e) == SANDBOX_STOPPED)
		return 0;
	instance_touch(inst, 0);
	if (transition_refresh(inst, e) < 0)
		return -1;
	return transition_wake(inst, e);
}

/* A guest that cannot be saved is stopped, since it must not run on. */
static int pause_by_force(struct instance *inst, const char *reason, struct err *e)
{
	if (pause_locked(inst, flag_at(inst->metadata, "autoPauseMemory", true), reason, e) == 0)
		return 0;
	log_failure("pause", inst->id, e);
	if (sandbox_stop(inst->sandbox, e) < 0)
		return -1;
	fd_drop(&inst->keeper); /* or the pause would fail on the stopped sandbox */
	return pause_locked(inst, true, reason, e);
}

static int enforce_limits(struct instance *inst, struct err *e)
{
	const char *on_timeout = text_at(json_object_get(inst->metadata, "lifecycle"), "onTimeout");

	if (!inst->state.is_paused && now_ms() >= inst->state.ends_ms)
		return strcmp(on_timeout, "pause") == 0 ? pause_by_force(inst, "timeout", e) :
							  kill_locked(inst, "timeout", e);
	if (inst->keeper < 0)
		return 0;
	if (inst->state.is_paused)
		return transition_sleep(inst, e);
	if (capacity_check_spending(inst->service, inst->tenant, e) < 0 &&
	    e->code == ERR_OVER_QUOTA)
		return pause_by_force(inst, "quota", e);
	return transition_apply_rules(inst, e);
}

static int reconcile_locked(struct instance *inst, struct err *e)
{
	sandbox_close_lease(inst->sandbox);
	if (transition_refresh(inst, e) < 0 || enforce_limits(inst, e) < 0)
		return -1;
	if (inst->state.is_gone || now_ms() - inst->released_ms <= RELEASE_PERIOD_MS)
		return 0;
	return call_hook(inst->service, release, inst, e);
}

void lifecycle_reconcile(struct instance *inst, bool only_if_asleep)
{
	struct err e;

	/* The lock's holder may be waking a guest that does not answer. */
	if ((only_if_asleep ? pthread_mutex_trylock : pthread_mutex_lock)(&inst->lock) != 0)
		return;
	if ((!only_if_asleep || inst->keeper < 0) && reconcile_locked(inst, &e) < 0 &&
	    e.code != ERR_NOT_FOUND)
		log_failure(EVENT_RECONCILE, inst->id, &e);
	pthread_mutex_unlock(&inst->lock);
}
