#include "service/life.h"

#include <poll.h>

#include "base/fd.h"
#include "sandbox/audit.h"
#include "service/database.h"
#include "service/engine.h"
#include "service/fence.h"
#include "service/meters.h"
#include "service/pool.h"
#include "service/shell.h"
#include "service/vault.h"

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
	tell(box, "kill", reason);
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
		return refuse(e, 404, "sandbox %s was not found; it may have timed out", box->id);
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

static int give_rules(struct box *box, struct err *e)
{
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

/* The rules are given before too, since the operator's may have narrowed meanwhile. */
static int wake(struct box *box, struct err *e)
{
	bool has_booted = false;

	if (box->keeper >= 0)
		return give_rules(box, e);
	if (pools_make_room(&box->share, box->tenant, box->size, e) < 0)
		return -1;

	struct err later;
	const int result = give_rules(box, e) ?:
						engine_resume(&box->sandbox.record, &has_booted, e);
	if (observe(box, result < 0 ? &later : e) < 0 || result < 0 || give_rules(box, e) < 0)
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
	if (sandbox_remove(&box->sandbox, e) < 0)
		return -1;
	/* A stalled request may hold the folder for long, and its files no longer count. */
	record_tidy(&(struct record){ box->sandbox.record.folder });
	forget(box, reason);
	capacity_weigh(box->tenant);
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
	return box->now.is_paused ? refuse_paused(box, e) : pause_now(box, keeps_memory, reason, e);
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
	return was_paused;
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
	return box->now.is_paused ? refuse_paused(box, e) :
				    store(box, false, now_ms() + timeout_s * 1000, e);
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
	return give_rules(box, e);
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

int stay_begin(struct stay *stay, struct box *box, struct err *e)
{
	json_t *lifecycle = json_object_get(box->facts, "lifecycle");

	hold(&box->turn);
	if (observe(box, e) < 0) {
		e->errnum = e->errnum == 404 ? 502 : e->errnum;
		return -1;
	}
	if (box->now.is_paused && !flag_at(lifecycle, "autoResume", false))
		return refuse(e, 502,
			      "sandbox %s was not found running: it is paused; connect to it",
			      box->id);
	if ((box->now.is_paused ? resume_now(box, number_at(box->facts, "timeout"), e) :
				  wake(box, e)) < 0)
		return -1;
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
		return e->errnum == 404 ? 0 : -1;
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
	if (tend(box, &e) < 0)
		note_failure("tend", box->id, &e);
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

int life_recover(struct err *e)
{
	json_auto_t *rows = database_rows(e, "SELECT * FROM sandboxes ORDER BY started", "");

	for (size_t i = 0; i < json_array_size(rows); i++) {
		json_t *row = json_array_get(rows, i);
		const char *id = text_at(row, "id");
		json_auto_t *facts = json_column(row, "facts");
		json_auto_t *private = vault_unseal(text_at(row, "sealed"), id, e);

		if (!private)
			return -1;

		scoped_box *box = box_make(id, text_at(row, "tenant"), facts, private);
		box->now.is_paused = number_at(row, "is_paused");
		box->now.started_ms = number_at(row, "started");
		box->now.ends_ms = number_at(row, "ends");
		if (take_up(box, e) < 0)
			note_failure("recover", id, e);
	}
	return rows ? 0 : -1;
}
