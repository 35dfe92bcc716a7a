#include "service/life.h"

#include <poll.h>

#include "base/fd.h"
#include "sandbox/audit.h"
#include "sandbox/store.h"
#include "service/database.h"
#include "service/engine.h"
#include "service/fence.h"
#include "service/fleet/deed.h"
#include "service/meters.h"
#include "service/pool.h"
#include "service/shell.h"
#include "service/vault.h"

#define MOVED "moved"
#define OFFER_PERIOD_MS (10 * 60 * 1000LL) /* in case we were not told that it was taken */

static _Atomic bool is_closed;

static void tell(const struct box *box, const char *event, const char *reason)
{
	meters_count_event(event);
	note("info", event,
	     json_pack("{ss ss ss*}", "sandbox", box->id, "tenant", box->tenant, "reason", reason));
}

static enum share_state share_state(const struct box *box)
{
	return box->keeper >= 0 ? SHARE_AWAKE : box->now.is_paused ? SHARE_PAUSED : SHARE_ASLEEP;
}

static void publish_state(struct box *box)
{
	share_set(&box->share, box->tenant, share_state(box), box->size);

	hold(&box_lock);
	box->now.is_awake = box->keeper >= 0;
}

static void forget(struct box *box, const char *reason)
{
	struct err e;

	if (database_do(&e, "DELETE FROM sandboxes WHERE id = ?", "s", box->id) < 0)
		note_failure("kill", box->id, &e); /* the next start does it */
	box_unregister(box);
	fd_drop(&box->keeper);
	share_drop(&box->share);
	tell(box, strcmp(reason, MOVED) ? "kill" : "leave", reason);
}

static int refuse_gone(const struct box *box, struct err *e)
{
	return refuse(e, 404, "sandbox %s was not found; it may have timed out", box->id);
}

static int discard(struct box *box, const char *reason, struct err *e)
{
	if (sandbox_remove(&box->sandbox, e) < 0)
		return -1;
	/* A stalled request may hold the folder for long, and its files no longer count. */
	record_tidy(&(struct record){ box->sandbox.record.folder });
	forget(box, reason);
	capacity_weigh(box->tenant);
	return 0;
}

/* Takes the result of a change to its deed. Our copy goes if another node has taken the sandbox. */
static int heed(struct box *box, int result, struct err *e)
{
	if (result == 0 || e->errnum != STATUS_TAKEN)
		return result;
	return discard(box, MOVED, e) ?: refuse_gone(box, e);
}

/* In a fleet, one that sleeps is in the bucket too, as it is here. */
static int offer(struct box *box, struct err *e)
{
	if (!settings.node || box->keeper >= 0)
		return 0;

	const int result = heed(box, deed_offer(box, e), e);
	box->offered_ms = result < 0 ? 0 : now_ms();
	return result;
}

static int withdraw(struct box *box, struct err *e)
{
	box->offered_ms = 0;
	return heed(box, deed_withdraw(box, e), e);
}

/* It may have crashed, or the operator may have used `wick` on it. Fails if it is gone. */
static int observe(struct box *box, struct err *e)
{
	struct record *record = &box->sandbox.record;

	if (!box->now.is_gone && box->keeper >= 0 &&
	    poll(&(struct pollfd){ box->keeper, POLLIN }, 1, 0) == 0)
		return 0;
	fd_drop(&box->keeper);
	box->has_rules = false;

	const int state = box->now.is_gone ? SANDBOX_REMOVED : keeper_find_state(record, e);
	if (state == SANDBOX_REMOVED) {
		if (!box->now.is_gone)
			forget(box, "removed");
		return refuse_gone(box, e);
	}
	if (state == SANDBOX_RUNNING)
		box->keeper = keeper_connect(record, e);
	publish_state(box);
	return state < 0 ? -1 : 0;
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

/* A keeper that has not had them may be one that the operator has started, behind the deed's back.
 */
static int give_rules(struct box *box, struct err *e)
{
	if (!box->has_rules && box->keeper >= 0 && withdraw(box, e) < 0)
		return -1;
	if (!box->has_rules && fence_apply(&box->sandbox, box->tenant,
					   json_object_get(box->now.private, "network"), e) < 0)
		return -1;
	box->has_rules = box->keeper >= 0;
	return 0;
}

static void restart_services(struct box *box)
{
	struct err e;

	if (shell_start_services(&box->sandbox.record, &e) < 0)
		note_failure("start", box->id, &e);
}

static int refuse_closed(struct err *e)
{
	return refuse(e, 503, "node '%s' is stopping; try again", settings.node);
}

/* The rules are given before too, since the operator's may have narrowed meanwhile. */
static int start_guest(struct box *box, bool *has_booted, struct err *e)
{
	return withdraw(box, e)		  ?:
		       give_rules(box, e) ?:
					    engine_resume(&box->sandbox.record, has_booted, e);
}

static int wake(struct box *box, struct err *e)
{
	bool has_booted = false;
	struct err later;

	if (box->keeper >= 0)
		return give_rules(box, e);
	if ((is_closed ? refuse_closed(e) :
			 pools_make_room(&box->share, box->tenant, box->size, e)) < 0)
		return -1;
	if (start_guest(box, &has_booted, e) < 0) {
		(void)!(observe(box, &later) ?: offer(box, &later));
		return settings.node && e->errnum >= 500 ? wrap(e, "node '%s'", settings.node) : -1;
	}
	if (observe(box, e) < 0 || give_rules(box, e) < 0)
		return -1;
	if (has_booted)
		restart_services(box);
	tell(box, box->now.is_paused ? "resume" : "wake", has_booted ? "booted" : NULL);
	return 0;
}

static int put_to_sleep(struct box *box, struct err *e)
{
	struct err later;
	const int result = box->keeper < 0 ? 0 : sandbox_pause(&box->sandbox, e);

	box->offered_ms = 0;
	fd_drop(&box->keeper);
	return observe(box, result < 0 ? &later : e) ?: result;
}

void newborn_discard(struct newborn *newborn)
{
	fd_drop(&newborn->keeper);
	engine_discard(&newborn->sandbox);
	share_drop(&newborn->share);
}

static int enrol(struct box *box, bool has_booted, json_int_t timeout_s, struct err *e)
{
	scoped_heap char *sealed = vault_seal(box->now.private, box->id);

	if (is_closed)
		return refuse_closed(e);
	if (box->keeper < 0)
		box->keeper = keeper_connect(&box->sandbox.record, e);
	if (box->keeper < 0 || give_rules(box, e) < 0)
		return -1;
	if (has_booted)
		restart_services(box);
	box->now.started_ms = box->now.tended_ms = box->now.active_ms = now_ms();
	box->now.ends_ms = box->now.started_ms + timeout_s * 1000;
	box->now.is_awake = true;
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
		forget(box, "failed");
		box_drop(&box);
		return NULL;
	}
	/* Its lease ends later, since that would wake the keeper just now. */
	box_register(box);
	capacity_count_creation(tenant);
	audit_note(&box->sandbox.record, "assign", json_pack("{ss}", "tenant", tenant));
	tell(box, "create", NULL);
	return box;
}

static int kill_now(struct box *box, const char *reason, struct err *e)
{
	const bool has_deed = deed_may_exist(box);

	if (withdraw(box, e) < 0 || discard(box, reason, e) < 0)
		return -1;
	if (has_deed && deed_destroy(box->id, e) < 0)
		note_failure("kill", box->id, e); /* its mark has it tried again */
	return 0;
}

int life_kill(struct box *box, const char *reason, struct err *e)
{
	hold(&box->turn);
	return observe(box, e) < 0 && e->errnum == 404 ? -1 : kill_now(box, reason, e);
}

static int refuse_paused(const struct box *box, struct err *e)
{
	return refuse(e, 409, "sandbox %s is paused; connect to it first", box->id);
}

static int pause_now(struct box *box, bool keeps_memory, const char *reason, struct err *e)
{
	const json_int_t ends_ms = box->now.ends_ms;
	struct err ignored;

	if (store(box, true, now_ms(), e) < 0)
		return -1;
	if (put_to_sleep(box, e) < 0 ||
	    (!keeps_memory && sandbox_drop_memory(&box->sandbox, (struct vm_size){ 0 }, e) < 0)) {
		(void)!store(box, false, ends_ms, &ignored);
		return -1;
	}
	capacity_weigh(box->tenant);
	tell(box, "pause", reason);
	return 0;
}

int life_pause(struct box *box, bool keeps_memory, const char *reason, struct err *e)
{
	hold(&box->turn);
	if (observe(box, e) < 0)
		return -1;
	if ((box->now.is_paused ? refuse_paused(box, e) : pause_now(box, keeps_memory, reason, e)) <
	    0)
		return -1;
	if (offer(box, e) < 0)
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

	if (was_paused && wake(box, e) < 0)
		return -1;
	note_activity(box, 0);

	const json_int_t ends_ms = now_ms() + timeout_s * 1000;
	if ((was_paused || ends_ms > box->now.ends_ms) && store(box, false, ends_ms, e) < 0)
		return -1;
	return offer(box, e) ?: was_paused;
}

int life_resume(struct box *box, json_int_t timeout_s, bool keeps_memory, struct err *e)
{
	hold(&box->turn);
	if (observe(box, e) < 0 ||
	    (box->now.is_paused && !keeps_memory &&
	     (put_to_sleep(box, e) < 0 ||
	      sandbox_drop_memory(&box->sandbox, (struct vm_size){ 0 }, e) < 0)))
		return -1;
	return resume_now(box, timeout_s, e);
}

int life_set_timeout(struct box *box, json_int_t timeout_s, struct err *e)
{
	hold(&box->turn);
	if (observe(box, e) < 0)
		return -1;
	if (box->now.is_paused)
		return refuse_paused(box, e);
	return store(box, false, now_ms() + timeout_s * 1000, e) ?: offer(box, e);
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
	hold(&box->turn);
	if (observe(box, e) < 0 || (network && store_network(box, network, e) < 0))
		return -1;
	box->has_rules = false;
	return give_rules(box, e) ?: offer(box, e);
}

static bool has_rules(struct box *box, void *tenant)
{
	return strcmp(box->tenant, tenant) == 0 && box->now.is_awake &&
	       json_object_size(
		       json_object_get(json_object_get(box->now.private, "network"), "rules"));
}

void life_renew_secrets(const char *tenant)
{
	scoped_boxes users = boxes_select(has_rules, (void *)tenant);
	struct err e;

	for_each_box(at, users) {
		if (life_set_network(*at, NULL, &e) < 0 && e.errnum != 404)
			note_failure("secret", (*at)->id, &e);
	}
}

int life_copy(struct box *box, struct newborn *copy, bool is_snapshot, struct err *e)
{
	const struct record *record = &box->sandbox.record;

	hold(&box->turn);
	if (observe(box, e) < 0 || give_rules(box, e) < 0)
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
	*stay = (struct stay){ box_share(box), box->sandbox.record, json_incref(box->now.private),
			       is_activity };
	json_incref(stay->record.json);
	if (is_activity)
		note_activity(box, 1);
}

static int confirm(struct box *box, struct err *e)
{
	return observe(box, e) ?: box->keeper < 0 && deed_may_be_offered(box) ? offer(box, e) : 0;
}

int life_confirm(struct box *box, struct err *e)
{
	hold(&box->turn);
	return confirm(box, e);
}

static int rouse(struct box *box, struct err *e)
{
	if (observe(box, e) < 0)
		return -1;
	if (!box->now.is_paused)
		return wake(box, e);
	if (flag_at(json_object_get(box->facts, "lifecycle"), "autoResume", false))
		return resume_now(box, number_at(box->facts, "timeout"), e);
	return confirm(box, e) ?:
				 refuse(e, 502,
					"sandbox %s was not found running: it is paused; connect to it",
					box->id);
}

int stay_begin(struct stay *stay, struct box *box, struct err *e)
{
	hold(&box->turn);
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

	hold(&box->turn);
	if (observe(box, &ignored) < 0 || box->keeper < 0)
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

static bool is_idle(struct box *box)
{
	hold(&box_lock);
	return settings.idle_s && !box->now.users &&
	       now_ms() - box->now.active_ms >= settings.idle_s * 1000LL;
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

	if (observe(box, e) < 0)
		return -1;
	if (!box->now.is_paused && now_ms() >= box->now.ends_ms)
		return pauses ? pause_by_force(box, "timeout", e) : kill_now(box, "timeout", e);
	if (box->keeper < 0)
		return 0;

	if (box->now.is_paused)
		return put_to_sleep(box, e);
	if (capacity_check_spending(box->tenant, e) < 0 && e->errnum == 429)
		return pause_by_force(box, "quota", e);
	if (!is_idle(box))
		return give_rules(box, e);
	note_activity(box, 0); /* so that a failure is not tried again at once */
	if (put_to_sleep(box, e) < 0)
		return -1;
	tell(box, "hibernate", NULL);
	return 0;
}

void life_tend(struct box *box)
{
	struct err e;

	hold(&box->turn);
	fd_drop(&box->sandbox.lease);

	const int result = tend(box, &e);
	const bool is_due = !box->now.is_gone && now_ms() - box->offered_ms > OFFER_PERIOD_MS;
	if ((result < 0 || (is_due && offer(box, &e) < 0)) && e.errnum != 404)
		note_failure("tend", box->id, &e);
}

void life_close(void)
{
	is_closed = true;
}

bool life_is_safe(struct box *box)
{
	hold(&box->turn);
	return box->now.is_gone || box->offered_ms;
}

static bool is_used(struct box *box)
{
	hold(&box_lock);
	return box->now.users;
}

int life_hand_over(struct box *box, bool interrupts, taker_fn *find_taker, struct err *e)
{
	hold(&box->turn);
	if (observe(box, e) < 0)
		return -1;
	if (!interrupts && is_used(box))
		return 0;

	box->was_awake |= box->keeper >= 0;
	if (put_to_sleep(box, e) < 0 || offer(box, e) < 0 ||
	    find_taker(box->id, box->was_awake, e) < 0)
		return -1;
	return discard(box, MOVED, e) ?: 1;
}

/* A keeper may still be doing what the last run asked of it. */
static int take_up(struct box *box, struct err *e)
{
	const struct record *record = &box->sandbox.record;

	if (sandbox_open(&box->sandbox, box->id, e) < 0) {
		if (e->errnum == ENOENT)
			forget(box, "removed");
		return e->errnum == ENOENT ? 0 : -1;
	}
	box->size = record->size;

	scoped_fd turn = keeper_await_turn(record, e);
	if (turn < 0 || keeper_ask(record, KEEPER_SETTLE, -1, e) < 0)
		return -1;
	fd_drop(&turn);
	box_register(box);
	return observe(box, e) ?: box->keeper < 0 ? 0 : give_rules(box, e);
}

/* Returns NULL only if the row cannot be read. */
static struct box *make_from_row(json_t *row, struct err *e)
{
	const char *id = text_at(row, "id");
	json_auto_t *facts = json_column(row, "facts");
	json_auto_t *private = vault_unseal(text_at(row, "sealed"), id, e);

	if (!private)
		return NULL;

	struct box *box = box_make(id, text_at(row, "tenant"), facts, private);
	box->now.is_paused = number_at(row, "is_paused");
	box->now.started_ms = number_at(row, "started");
	box->now.ends_ms = number_at(row, "ends");
	return box;
}

int life_recover(struct err *e)
{
	json_auto_t *rows = database_rows(e, "SELECT * FROM sandboxes ORDER BY started", "");

	for (size_t i = 0; i < json_array_size(rows); i++) {
		scoped_box *box = make_from_row(json_array_get(rows, i), e);

		if (!box)
			return -1;
		if (take_up(box, e) < 0)
			note_failure("recover", box->id, e);
	}
	return rows ? 0 : -1;
}

struct box *life_adopt(const char *id, struct err *e)
{
	scoped_draft draft = DRAFT_INIT;
	scoped_fd shelf = is_closed ? refuse_closed(e) : store_open(STORE_SANDBOXES, e);
	json_auto_t *row = shelf < 0 || draft_begin(&draft, e) < 0 ? NULL :
								     deed_take(id, draft.folder, e);
	scoped_box *box = row ? make_from_row(row, e) : NULL;

	if (!box ||
	    database_do(e, "REPLACE INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?)", "ssIIIss", id,
			box->tenant, number_at(row, "is_paused"), box->now.started_ms,
			box->now.ends_ms, text_at(row, "facts"), text_at(row, "sealed")) < 0 ||
	    draft_commit(&draft, shelf, id, e) < 0)
		return NULL;

	hold(&box->turn);
	box->offered_ms = now_ms();
	if (take_up(box, e) < 0)
		return NULL;
	tell(box, "adopt", NULL);
	return box_share(box);
}
