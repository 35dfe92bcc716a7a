#include "service/core/lifecycle.h"

#include "base/fd.h"
#include "sandbox/audit/writer.h"
#include "service/core/engine.h"
#include "service/core/transitions.h"
#include "service/core/warm_pool.h"
#include "service/fleet/ownership.h"
#include "service/tenants/database.h"
#include "service/tenants/master_key.h"

#define OFFER_PERIOD_MS (10 * 60 * 1000LL) /* in case we were not told that it was taken */
#define RENEWAL_TIMEOUT_NS NS_PER_S

void newborn_discard(struct newborn *newborn)
{
	fd_drop(&newborn->keeper);
	engine_discard(&newborn->sandbox);
	share_drop(&newborn->share);
}

static int enrol(struct box *box, bool has_booted, json_int_t timeout_s, struct err *e)
{
	scoped_heap char *sealed = vault_seal(box->now.private, box->id);

	if (steps_check_open(e) < 0)
		return -1;
	if (box->keeper < 0)
		box->keeper = keeper_connect(&box->sandbox.record, e);
	if (box->keeper < 0 || step_give_rules(box, e) < 0)
		return -1;
	if (has_booted)
		step_restart_services(box);
	box->now.started_ms = box->now.active_ms = now_ms();
	box->now.tended_ms = box->now.sampled_ms = box->now.started_ms;
	box->now.ends_ms = box->now.started_ms + timeout_s * 1000;
	box->now.is_awake = true;
	record_set_flag(&box->sandbox.record, AWAKE_FILE);
	if (database_do(e, "INSERT INTO sandboxes VALUES (?, ?, 0, ?, ?, ?, ?)", "ssIIjs", box->id,
			box->tenant, box->now.started_ms, box->now.ends_ms, box->facts, sealed) < 0)
		return -1;
	return sandbox_keep(&box->sandbox, e);
}

struct box *life_begin(struct newborn *newborn, const char *tenant, json_t *facts, json_t *private,
		       json_int_t timeout_s, struct err *e)
{
	struct box *box = box_make(newborn->sandbox.record.id, tenant, facts, private);
	const bool has_booted = newborn->has_booted;
	struct err ignored;

	box->sandbox = newborn->sandbox;
	box->share = newborn->share;
	box->keeper = newborn->keeper;
	box->size = box->sandbox.record.size;
	*newborn = (struct newborn)NEWBORN_INIT;
	if (enrol(box, has_booted, timeout_s, e) < 0) {
		(void)!sandbox_remove(&box->sandbox, &ignored);
		step_forget(box, "failed");
		box_drop(&box);
		return NULL;
	}
	/* Its lease ends later, since that would wake the keeper just now. */
	box_register(box);
	capacity_count_creation(tenant);
	audit_note(&box->sandbox.record, "assign", json_pack("{ss}", "tenant", tenant));
	step_tell(box, "create", NULL);
	return box;
}

static int store(struct box *box, bool is_paused, json_int_t ends_ms, struct err *e)
{
	if (database_do(e, "UPDATE sandboxes SET is_paused = ?, ends = ? WHERE id = ?", "IIs",
			(json_int_t)is_paused, ends_ms, box->id) < 0)
		return -1;

	hold(&box_lock);
	box->now.is_paused = is_paused;
	box->now.ends_ms = ends_ms;
	return 0;
}

static int kill_now(struct box *box, const char *reason, struct err *e)
{
	const bool has_deed = deed_may_exist(box);

	if (step_withdraw(box, e) < 0 || step_discard(box, reason, e) < 0)
		return -1;
	if (has_deed && deed_destroy(box->id, e) < 0)
		note_failure("kill", box->id, e); /* its mark has it tried again */
	return 0;
}

int life_kill(struct box *box, const char *reason, struct err *e)
{
	hold(&box->lock);
	return step_observe(box, e) < 0 && e->errnum == 404 ? -1 : kill_now(box, reason, e);
}

static int refuse_paused(const struct box *box, struct err *e)
{
	return refuse(e, 409, "sandbox %s is paused; connect to it first", box->id);
}

static int pause_now(struct box *box, bool keeps_memory, const char *reason, struct err *e)
{
	const json_int_t ends_ms = box->now.ends_ms;
	struct err ignored;

	/* Only a guest that runs can sync again. */
	if (!keeps_memory && flag_at(box->sandbox.record.json, RECORD_IS_UNSYNCED, false) &&
	    step_wake(box, e) < 0)
		return -1;
	if (store(box, true, now_ms(), e) < 0)
		return -1;
	if (step_sleep(box, e) < 0 ||
	    (!keeps_memory && sandbox_drop_memory(&box->sandbox, (struct vm_size){ 0 }, e) < 0)) {
		(void)!store(box, false, ends_ms, &ignored);
		return -1;
	}
	capacity_weigh(box->tenant);
	step_tell(box, "pause", reason);
	return 0;
}

int life_pause(struct box *box, bool keeps_memory, const char *reason, struct err *e)
{
	hold(&box->lock);
	if (step_observe(box, e) < 0)
		return -1;
	if ((box->now.is_paused ? refuse_paused(box, e) : pause_now(box, keeps_memory, reason, e)) <
	    0)
		return -1;
	if (step_offer(box, e) < 0)
		return wrap(e, "sandbox %s is paused, but only on node '%s' so far", box->id,
			    settings.node);
	return 0;
}

static void note_activity(struct box *box, int users)
{
	hold(&box_lock);
	box->now.active_ms = now_ms();
	box->now.users += users;
}

static int resume_now(struct box *box, json_int_t timeout_s, struct err *e)
{
	const bool was_paused = box->now.is_paused;

	if (was_paused && step_wake(box, e) < 0)
		return -1;
	note_activity(box, 0);

	const json_int_t ends_ms = now_ms() + timeout_s * 1000;
	if ((was_paused || ends_ms > box->now.ends_ms) && store(box, false, ends_ms, e) < 0)
		return -1;
	return step_offer(box, e) ?: was_paused;
}

int life_resume(struct box *box, json_int_t timeout_s, bool keeps_memory, struct err *e)
{
	hold(&box->lock);
	if (step_observe(box, e) < 0 ||
	    (box->now.is_paused && !keeps_memory &&
	     (step_sleep(box, e) < 0 || sandbox_force_boot(&box->sandbox, e) < 0)))
		return -1;
	return resume_now(box, timeout_s, e);
}

int life_set_timeout(struct box *box, json_int_t timeout_s, struct err *e)
{
	hold(&box->lock);
	if (step_observe(box, e) < 0)
		return -1;
	if (box->now.is_paused)
		return refuse_paused(box, e);
	return store(box, false, now_ms() + timeout_s * 1000, e) ?: step_offer(box, e);
}

static int store_network(struct box *box, json_t *network, struct err *e)
{
	json_auto_t *private = json_copy(box->now.private);

	json_object_set(private, "network", network);

	scoped_heap char *sealed = vault_seal(private, box->id);
	if (database_do(e, "UPDATE sandboxes SET sealed = ? WHERE id = ?", "ss", sealed, box->id) <
	    0)
		return -1;

	hold(&box_lock);
	json_decref(box->now.private);
	box->now.private = json_incref(private);
	return 0;
}

int life_set_network(struct box *box, json_t *network, struct err *e)
{
	hold(&box->lock);
	if (step_observe(box, e) < 0 || store_network(box, network, e) < 0)
		return -1;
	box->has_rules = false;
	return step_give_rules(box, e) ?: step_offer(box, e);
}

static bool has_rules(struct box *box, void *tenant)
{
	return strcmp(box->tenant, tenant) == 0 && box->now.is_awake &&
	       json_object_size(
		       json_object_get(json_object_get(box->now.private, "network"), "rules"));
}

/* A turn that is not free soon may be waiting for its guest. Its next holder gives the rules. */
void life_renew_secrets(const char *tenant)
{
	const struct timespec deadline = to_timespec(monotonic_ns() + RENEWAL_TIMEOUT_NS);
	scoped_boxes users = boxes_select(has_rules, (void *)tenant);
	struct err e;

	for_each_box(at, users) {
		struct box *box = *at;

		box->has_stale_secrets = true;
		if (pthread_mutex_clocklock(&box->lock, CLOCK_MONOTONIC, &deadline) != 0)
			continue;
		if ((step_observe(box, &e) < 0 || step_give_rules(box, &e) < 0) && e.errnum != 404)
			note_failure("secret", box->id, &e);
		pthread_mutex_unlock(&box->lock);
	}
}

int life_copy(struct box *box, struct newborn *copy, bool is_snapshot, struct err *e)
{
	const struct record *record = &box->sandbox.record;

	hold(&box->lock);
	if (step_observe(box, e) < 0 || step_give_rules(box, e) < 0)
		return -1;
	if (is_snapshot)
		return capacity_check_spending(box->tenant, e) ?:
			       engine_snapshot(&copy->sandbox, record, e);
	if (box->now.is_paused)
		return refuse_paused(box, e);
	return pools_make_room(&copy->share, box->tenant, box->size, e) ?:
		       engine_fork(&copy->sandbox, record, &copy->has_booted, e);
}

static void fill_stay(struct stay *stay, struct box *box, bool is_activity)
{
	*stay = (struct stay){ .box = box_share(box),
			       .record = box->sandbox.record,
			       .private = json_incref(box->now.private),
			       .is_activity = is_activity };
	json_incref(stay->record.json);
	if (is_activity)
		note_activity(box, 1);
}

static int confirm(struct box *box, struct err *e)
{
	return step_observe(box, e)				   ?:
		       box->keeper < 0 && deed_may_be_offered(box) ? step_offer(box, e) :
								     0;
}

int life_confirm(struct box *box, struct err *e)
{
	hold(&box->lock);
	return confirm(box, e);
}

static int rouse(struct box *box, struct err *e)
{
	if (step_observe(box, e) < 0)
		return -1;
	if (!box->now.is_paused)
		return step_wake(box, e);
	if (flag_at(json_object_get(box->facts, "lifecycle"), "autoResume", false))
		return resume_now(box, number_at(box->facts, "timeout"), e);
	return confirm(box, e) ?:
				 refuse(e, 502,
					"sandbox %s was not found running: it is paused; connect to it",
					box->id);
}

int stay_begin(struct stay *stay, struct box *box, struct err *e)
{
	hold(&box->lock);
	if (rouse(box, e) < 0) {
		e->errnum = e->errnum == 404 ? 502 : e->errnum;
		return -1;
	}
	fill_stay(stay, box, true);
	return 0;
}

bool stay_peek(struct stay *stay, struct box *box)
{
	struct err ignored;

	hold(&box->lock);
	if (step_observe(box, &ignored) < 0 || box->keeper < 0)
		return false;
	fill_stay(stay, box, false);
	return true;
}

void stay_end(struct stay *stay)
{
	if (stay->is_activity)
		note_activity(stay->box, -1);
	json_decref(stay->record.json);
	json_decref(stay->private);
	box_drop(&stay->box);
	*stay = (struct stay){ 0 };
}

static bool is_unused_since(struct box *box, json_int_t active_ms)
{
	hold(&box_lock);
	return !box->now.users && box->now.active_ms == active_ms;
}

void life_hibernate(struct box *box, json_int_t active_ms)
{
	struct err e;

	hold(&box->lock);
	if (box->keeper < 0 || !is_unused_since(box, active_ms))
		return;
	note_activity(box, 0); /* so that a failure is not tried again at once */

	int result = step_sleep(box, &e);
	if (result == 0) {
		step_tell(box, "hibernate", NULL);
		result = step_offer(box, &e);
	}
	if (result < 0 && e.errnum != 404)
		note_failure("tend", box->id, &e);
}

int life_wake_if_interrupted(struct box *box, struct err *e)
{
	const struct record *record = &box->sandbox.record;

	hold(&box->lock);
	if (box->keeper >= 0 || box->now.is_gone || box->now.is_paused ||
	    now_ms() >= box->now.ends_ms)
		return 0;
	if (record->state != RECORD_PAUSED || !record_has_flag(record, AWAKE_FILE))
		return 0;
	note_activity(box, 0);
	if (step_observe(box, e) < 0)
		return -1;
	return step_wake(box, e);
}

/* One that cannot be saved is stopped, since it must not run on. */
static int pause_by_force(struct box *box, const char *reason, struct err *e)
{
	const bool keeps_memory = flag_at(box->facts, "autoPauseMemory", true);

	if (pause_now(box, keeps_memory, reason, e) == 0)
		return 0;
	note_failure("pause", box->id, e);
	return keeper_ask(&box->sandbox.record, KEEPER_STOP, -1, e) < 0 ?
		       -1 :
		       pause_now(box, true, reason, e);
}

static int tend(struct box *box, struct err *e)
{
	const bool pauses = strcmp(text_at(json_object_get(box->facts, "lifecycle"), "onTimeout"),
				   "pause") == 0;

	if (step_observe(box, e) < 0)
		return -1;
	if (!box->now.is_paused && now_ms() >= box->now.ends_ms)
		return pauses ? pause_by_force(box, "timeout", e) : kill_now(box, "timeout", e);
	if (box->keeper < 0)
		return 0;

	if (box->now.is_paused)
		return step_sleep(box, e);
	if (capacity_check_spending(box->tenant, e) < 0 && e->errnum == 429)
		return pause_by_force(box, "quota", e);
	return step_give_rules(box, e);
}

static void tend_in_turn(struct box *box)
{
	struct err e;

	fd_drop(&box->sandbox.lease);

	const int result = tend(box, &e);
	const bool is_due = !box->now.is_gone && now_ms() - box->offered_ms > OFFER_PERIOD_MS;
	if ((result < 0 || (is_due && step_offer(box, &e) < 0)) && e.errnum != 404)
		note_failure("tend", box->id, &e);
}

void life_tend(struct box *box)
{
	hold(&box->lock);
	tend_in_turn(box);
}

void life_tend_if_asleep(struct box *box)
{
	/* Whoever has the turn may be waking a guest that does not answer. */
	if (pthread_mutex_trylock(&box->lock) != 0)
		return;
	if (box->keeper < 0)
		tend_in_turn(box);
	pthread_mutex_unlock(&box->lock);
}
