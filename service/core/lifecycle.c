#include "service/core/lifecycle.h"

#include "sandbox/audit/writer.h"
#include "service/core/engine.h"
#include "service/core/transitions.h"
#include "service/core/warm_pool.h"
#include "service/fleet/ownership.h"
#include "service/tenants/database.h"
#include "service/tenants/master_key.h"

#define OFFER_PERIOD_MS (10 * 60 * 1000LL) /* in case we were not told that it was taken */
#define RENEWAL_TIMEOUT_NS NS_PER_S

void unassigned_discard(struct unassigned *unassigned)
{
	fd_drop(&unassigned->keeper);
	engine_discard(&unassigned->sandbox);
	reservation_drop(&unassigned->reservation);
}

static int enrol(struct instance *inst, bool has_booted, json_int_t timeout_s, struct err *e)
{
	scoped_heap char *encrypted = master_key_encrypt(inst->state.secrets, inst->id);

	if (steps_check_open(e) < 0)
		return -1;
	if (inst->keeper < 0)
		inst->keeper = keeper_connect(&inst->sandbox.record, e);
	if (inst->keeper < 0 || step_give_rules(inst, e) < 0)
		return -1;
	if (has_booted)
		step_restart_services(inst);
	inst->state.started_ms = inst->state.active_ms = now_ms();
	inst->state.tended_ms = inst->state.sampled_ms = inst->state.started_ms;
	inst->state.ends_ms = inst->state.started_ms + timeout_s * 1000;
	inst->state.is_awake = true;
	record_set_flag(&inst->sandbox.record, AWAKE_FILE);
	if (db_exec(e, "INSERT INTO sandboxes VALUES (?, ?, 0, ?, ?, ?, ?)", "ssIIjs", inst->id,
		    inst->tenant, inst->state.started_ms, inst->state.ends_ms, inst->metadata,
		    encrypted) < 0)
		return -1;
	return sandbox_keep(&inst->sandbox, e);
}

struct instance *lifecycle_assign(struct unassigned *unassigned, const char *tenant,
				  json_t *metadata, json_t *secrets, json_int_t timeout_s,
				  struct err *e)
{
	struct instance *inst = instance_new(unassigned->sandbox.record.id, tenant, metadata,
					     secrets);
	const bool has_booted = unassigned->has_booted;
	struct err ignored;

	inst->sandbox = unassigned->sandbox;
	inst->reservation = unassigned->reservation;
	inst->keeper = unassigned->keeper;
	inst->size = inst->sandbox.record.size;
	*unassigned = (struct unassigned)UNASSIGNED_INIT;
	if (enrol(inst, has_booted, timeout_s, e) < 0) {
		(void)!sandbox_remove(&inst->sandbox, &ignored);
		step_forget(inst, "failed");
		instance_unref(&inst);
		return NULL;
	}
	/* Its lease ends later, since that would wake the keeper just now. */
	instance_register(inst);
	capacity_count_creation(tenant);
	audit_note(&inst->sandbox.record, "assign", json_pack("{ss}", "tenant", tenant));
	step_tell(inst, "create", NULL);
	return inst;
}

static int store(struct instance *inst, bool is_paused, json_int_t ends_ms, struct err *e)
{
	if (db_exec(e, "UPDATE sandboxes SET is_paused = ?, ends = ? WHERE id = ?", "IIs",
		    (json_int_t)is_paused, ends_ms, inst->id) < 0)
		return -1;

	scoped_lock(&instances_lock);
	inst->state.is_paused = is_paused;
	inst->state.ends_ms = ends_ms;
	return 0;
}

static int kill_now(struct instance *inst, const char *reason, struct err *e)
{
	const bool has_deed = deed_may_exist(inst);

	if (step_withdraw(inst, e) < 0 || step_discard(inst, reason, e) < 0)
		return -1;
	if (has_deed && deed_destroy(inst->id, e) < 0)
		log_failure("kill", inst->id, e); /* its mark has it tried again */
	return 0;
}

int lifecycle_kill(struct instance *inst, const char *reason, struct err *e)
{
	scoped_lock(&inst->lock);
	return step_observe(inst, e) < 0 && e->code == ERR_NOT_FOUND ? -1 :
								       kill_now(inst, reason, e);
}

static int fail_paused(const struct instance *inst, struct err *e)
{
	return fail_as(e, ERR_CONFLICT, "sandbox %s is paused; connect to it first", inst->id);
}

static int pause_now(struct instance *inst, bool keeps_memory, const char *reason, struct err *e)
{
	const json_int_t ends_ms = inst->state.ends_ms;
	struct err ignored;

	/* Only a guest that runs can sync again. */
	if (!keeps_memory && flag_at(inst->sandbox.record.json, RECORD_IS_UNSYNCED, false) &&
	    step_wake(inst, e) < 0)
		return -1;
	if (store(inst, true, now_ms(), e) < 0)
		return -1;
	if (step_sleep(inst, e) < 0 ||
	    (!keeps_memory && sandbox_drop_memory(&inst->sandbox, (struct vm_size){ 0 }, e) < 0)) {
		(void)!store(inst, false, ends_ms, &ignored);
		return -1;
	}
	capacity_measure_storage(inst->tenant);
	step_tell(inst, "pause", reason);
	return 0;
}

int lifecycle_pause(struct instance *inst, bool keeps_memory, const char *reason, struct err *e)
{
	scoped_lock(&inst->lock);
	if (step_observe(inst, e) < 0)
		return -1;
	if ((inst->state.is_paused ? fail_paused(inst, e) :
				     pause_now(inst, keeps_memory, reason, e)) < 0)
		return -1;
	if (step_offer(inst, e) < 0)
		return wrap(e, "sandbox %s is paused, but only on node '%s' so far", inst->id,
			    settings.node);
	return 0;
}

static void note_activity(struct instance *inst, int users)
{
	scoped_lock(&instances_lock);
	inst->state.active_ms = now_ms();
	inst->state.users += users;
}

static int resume_now(struct instance *inst, json_int_t timeout_s, struct err *e)
{
	const bool was_paused = inst->state.is_paused;

	if (was_paused && step_wake(inst, e) < 0)
		return -1;
	note_activity(inst, 0);

	const json_int_t ends_ms = now_ms() + timeout_s * 1000;
	if ((was_paused || ends_ms > inst->state.ends_ms) && store(inst, false, ends_ms, e) < 0)
		return -1;
	return step_offer(inst, e) ?: was_paused;
}

int lifecycle_resume(struct instance *inst, json_int_t timeout_s, bool keeps_memory, struct err *e)
{
	scoped_lock(&inst->lock);
	if (step_observe(inst, e) < 0 ||
	    (inst->state.is_paused && !keeps_memory &&
	     (step_sleep(inst, e) < 0 || sandbox_force_boot(&inst->sandbox, e) < 0)))
		return -1;
	return resume_now(inst, timeout_s, e);
}

int lifecycle_set_timeout(struct instance *inst, json_int_t timeout_s, struct err *e)
{
	scoped_lock(&inst->lock);
	if (step_observe(inst, e) < 0)
		return -1;
	if (inst->state.is_paused)
		return fail_paused(inst, e);
	return store(inst, false, now_ms() + timeout_s * 1000, e) ?: step_offer(inst, e);
}

static int store_network(struct instance *inst, json_t *network, struct err *e)
{
	json_auto_t *secrets = json_copy(inst->state.secrets);

	json_object_set(secrets, "network", network);

	scoped_heap char *encrypted = master_key_encrypt(secrets, inst->id);
	if (db_exec(e, "UPDATE sandboxes SET sealed = ? WHERE id = ?", "ss", encrypted, inst->id) <
	    0)
		return -1;

	scoped_lock(&instances_lock);
	json_decref(inst->state.secrets);
	inst->state.secrets = json_incref(secrets);
	return 0;
}

int lifecycle_set_network(struct instance *inst, json_t *network, struct err *e)
{
	scoped_lock(&inst->lock);
	if (step_observe(inst, e) < 0 || store_network(inst, network, e) < 0)
		return -1;
	inst->has_rules = false;
	return step_give_rules(inst, e) ?: step_offer(inst, e);
}

static bool has_rules(struct instance *inst, void *tenant)
{
	return strcmp(inst->tenant, tenant) == 0 && inst->state.is_awake &&
	       json_object_size(
		       json_object_get(json_object_get(inst->state.secrets, "network"), "rules"));
}

/* A turn that is not free soon may be waiting for its guest. Its next holder gives the rules. */
void lifecycle_renew_secrets(const char *tenant)
{
	const struct timespec deadline = to_timespec(monotonic_ns() + RENEWAL_TIMEOUT_NS);
	scoped_instances users = instances_select(has_rules, (void *)tenant);
	struct err e;

	for_each_instance(at, users) {
		struct instance *inst = *at;

		inst->has_stale_secrets = true;
		if (pthread_mutex_clocklock(&inst->lock, CLOCK_MONOTONIC, &deadline) != 0)
			continue;
		if ((step_observe(inst, &e) < 0 || step_give_rules(inst, &e) < 0) &&
		    e.code != ERR_NOT_FOUND)
			log_failure("secret", inst->id, &e);
		pthread_mutex_unlock(&inst->lock);
	}
}

int lifecycle_copy(struct instance *inst, struct unassigned *copy, bool is_snapshot, struct err *e)
{
	const struct record *record = &inst->sandbox.record;

	scoped_lock(&inst->lock);
	if (step_observe(inst, e) < 0 || step_give_rules(inst, e) < 0)
		return -1;
	if (is_snapshot)
		return capacity_check_spending(inst->tenant, e) ?:
			       engine_snapshot(&copy->sandbox, record, e);
	if (inst->state.is_paused)
		return fail_paused(inst, e);
	return pools_make_room(&copy->reservation, inst->tenant, inst->size, e) ?:
		       engine_fork(&copy->sandbox, record, &copy->has_booted, e);
}

static void fill_stay(struct stay *stay, struct instance *inst, bool is_activity)
{
	*stay = (struct stay){ .inst = instance_ref(inst),
			       .record = inst->sandbox.record,
			       .secrets = json_incref(inst->state.secrets),
			       .is_activity = is_activity };
	json_incref(stay->record.json);
	if (is_activity)
		note_activity(inst, 1);
}

static int confirm(struct instance *inst, struct err *e)
{
	return step_observe(inst, e)				     ?:
		       inst->keeper < 0 && deed_may_be_offered(inst) ? step_offer(inst, e) :
								       0;
}

int lifecycle_check_owner(struct instance *inst, struct err *e)
{
	scoped_lock(&inst->lock);
	return confirm(inst, e);
}

static int rouse(struct instance *inst, struct err *e)
{
	if (step_observe(inst, e) < 0)
		return -1;
	if (!inst->state.is_paused)
		return step_wake(inst, e);
	if (flag_at(json_object_get(inst->metadata, "lifecycle"), "autoResume", false))
		return resume_now(inst, number_at(inst->metadata, "timeout"), e);
	return confirm(inst, e) ?:
				  fail_as(e, ERR_UNREACHABLE,
					  "sandbox %s was not found running: it is paused; connect to it",
					  inst->id);
}

int stay_begin(struct stay *stay, struct instance *inst, struct err *e)
{
	scoped_lock(&inst->lock);
	if (rouse(inst, e) < 0) {
		return e->code == ERR_NOT_FOUND ? reclassify(e, ERR_UNREACHABLE) : -1;
	}
	fill_stay(stay, inst, true);
	return 0;
}

bool stay_peek(struct stay *stay, struct instance *inst)
{
	struct err ignored;

	scoped_lock(&inst->lock);
	if (step_observe(inst, &ignored) < 0 || inst->keeper < 0)
		return false;
	fill_stay(stay, inst, false);
	return true;
}

void stay_end(struct stay *stay)
{
	if (stay->is_activity)
		note_activity(stay->inst, -1);
	json_decref(stay->record.json);
	json_decref(stay->secrets);
	instance_unref(&stay->inst);
	*stay = (struct stay){ 0 };
}

static bool is_unused_since(struct instance *inst, json_int_t active_ms)
{
	scoped_lock(&instances_lock);
	return !inst->state.users && inst->state.active_ms == active_ms;
}

void lifecycle_hibernate(struct instance *inst, json_int_t active_ms)
{
	struct err e;

	scoped_lock(&inst->lock);
	if (inst->keeper < 0 || !is_unused_since(inst, active_ms))
		return;
	note_activity(inst, 0); /* so that a failure is not tried again at once */

	int result = step_sleep(inst, &e);
	if (result == 0) {
		step_tell(inst, "hibernate", NULL);
		result = step_offer(inst, &e);
	}
	if (result < 0 && e.code != ERR_NOT_FOUND)
		log_failure("tend", inst->id, &e);
}

int lifecycle_wake_if_interrupted(struct instance *inst, struct err *e)
{
	const struct record *record = &inst->sandbox.record;

	scoped_lock(&inst->lock);
	if (inst->keeper >= 0 || inst->state.is_gone || inst->state.is_paused ||
	    now_ms() >= inst->state.ends_ms)
		return 0;
	if (record->state != RECORD_PAUSED || !record_has_flag(record, AWAKE_FILE))
		return 0;
	note_activity(inst, 0);
	if (step_observe(inst, e) < 0)
		return -1;
	return step_wake(inst, e);
}

/* One that cannot be saved is stopped, since it must not run on. */
static int pause_by_force(struct instance *inst, const char *reason, struct err *e)
{
	const bool keeps_memory = flag_at(inst->metadata, "autoPauseMemory", true);

	if (pause_now(inst, keeps_memory, reason, e) == 0)
		return 0;
	log_failure("pause", inst->id, e);
	return keeper_ask(&inst->sandbox.record, KEEPER_STOP, -1, e) < 0 ?
		       -1 :
		       pause_now(inst, true, reason, e);
}

static int tend(struct instance *inst, struct err *e)
{
	const bool pauses =
		strcmp(text_at(json_object_get(inst->metadata, "lifecycle"), "onTimeout"),
		       "pause") == 0;

	if (step_observe(inst, e) < 0)
		return -1;
	if (!inst->state.is_paused && now_ms() >= inst->state.ends_ms)
		return pauses ? pause_by_force(inst, "timeout", e) : kill_now(inst, "timeout", e);
	if (inst->keeper < 0)
		return 0;

	if (inst->state.is_paused)
		return step_sleep(inst, e);
	if (capacity_check_spending(inst->tenant, e) < 0 && e->code == ERR_OVER_QUOTA)
		return pause_by_force(inst, "quota", e);
	return step_give_rules(inst, e);
}

static void tend_in_turn(struct instance *inst)
{
	struct err e;

	fd_drop(&inst->sandbox.lease);

	const int result = tend(inst, &e);
	const bool is_due = !inst->state.is_gone && now_ms() - inst->offered_ms > OFFER_PERIOD_MS;
	if ((result < 0 || (is_due && step_offer(inst, &e) < 0)) && e.code != ERR_NOT_FOUND)
		log_failure("tend", inst->id, &e);
}

void lifecycle_reconcile(struct instance *inst)
{
	scoped_lock(&inst->lock);
	tend_in_turn(inst);
}

void lifecycle_reconcile_if_asleep(struct instance *inst)
{
	/* Whoever has the turn may be waking a guest that does not answer. */
	if (pthread_mutex_trylock(&inst->lock) != 0)
		return;
	if (inst->keeper < 0)
		tend_in_turn(inst);
	pthread_mutex_unlock(&inst->lock);
}
