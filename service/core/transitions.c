#include "service/core/transitions.h"

#include <poll.h>
#include <stdatomic.h>

#include "base/fd.h"
#include "sandbox/exec/job_file.h"
#include "service/core/engine.h"
#include "service/core/network_policy.h"
#include "service/core/shell.h"
#include "service/core/warm_pool.h"
#include "service/fleet/ownership.h"
#include "service/http/metrics.h"
#include "service/tenants/database.h"

static _Atomic bool is_closed;

void step_tell(const struct box *box, const char *event, const char *reason)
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

void step_forget(struct box *box, const char *reason)
{
	struct err e;

	if (database_do(&e, "DELETE FROM sandboxes WHERE id = ?", "s", box->id) < 0)
		note_failure("kill", box->id, &e); /* the next start does it */
	box_unregister(box);
	fd_drop(&box->keeper);
	share_drop(&box->share);
	step_tell(box, strcmp(reason, REASON_MOVED) ? "kill" : "leave", reason);
}

static int refuse_gone(const struct box *box, struct err *e)
{
	return refuse(e, 404, "sandbox %s was not found; it may have timed out", box->id);
}

int step_discard(struct box *box, const char *reason, struct err *e)
{
	if (strcmp(reason, REASON_MOVED) == 0)
		job_files_remove_all(&box->sandbox.record);
	if (sandbox_remove(&box->sandbox, e) < 0)
		return -1;
	/* A stalled request may hold the folder for long, and its files no longer count. */
	record_remove_strays(&(struct record){ .dir = box->sandbox.record.dir });
	step_forget(box, reason);
	capacity_weigh(box->tenant);
	return 0;
}

/* Takes the result of a change to its deed. Our copy goes if another node has taken the sandbox. */
static int heed(struct box *box, int result, struct err *e)
{
	if (result == 0 || e->errnum != STATUS_TAKEN)
		return result;
	return step_discard(box, REASON_MOVED, e) ?: refuse_gone(box, e);
}

int step_offer(struct box *box, struct err *e)
{
	if (!settings.node || box->keeper >= 0)
		return 0;

	const int result = heed(box, deed_offer(box, e), e);
	box->offered_ms = result < 0 ? 0 : now_ms();
	return result;
}

int step_withdraw(struct box *box, struct err *e)
{
	box->offered_ms = 0;
	return heed(box, deed_withdraw(box, e), e);
}

int step_observe(struct box *box, struct err *e)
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
			step_forget(box, "removed");
		return refuse_gone(box, e);
	}
	if (state == SANDBOX_RUNNING)
		box->keeper = keeper_connect(record, e);
	if (box->keeper >= 0)
		record_set_flag(record, AWAKE_FILE);
	publish_state(box);
	return state < 0 ? -1 : 0;
}

/* A keeper that lacks them may be one that the operator has started behind the deed's back. */
int step_give_rules(struct box *box, struct err *e)
{
	if (atomic_exchange(&box->has_stale_secrets, false))
		box->has_rules = false;
	if (!box->has_rules && box->keeper >= 0 && step_withdraw(box, e) < 0)
		return -1;
	if (!box->has_rules && fence_apply(&box->sandbox, box->tenant,
					   json_object_get(box->now.private, "network"), e) < 0)
		return -1;
	box->has_rules = box->keeper >= 0;
	return 0;
}

void step_restart_services(struct box *box)
{
	struct err e;

	if (shell_start_services(&box->sandbox.record, &e) < 0)
		note_failure("start", box->id, &e);
}

void steps_close(void)
{
	is_closed = true;
}

int steps_check_open(struct err *e)
{
	return is_closed ? refuse(e, 503, "node '%s' is stopping; try again", settings.node) : 0;
}

/* The rules are given before too, since the operator's may have narrowed meanwhile. */
static int start_guest(struct box *box, bool *has_booted, struct err *e)
{
	return step_withdraw(box, e)	       ?:
		       step_give_rules(box, e) ?:
						 engine_resume(&box->sandbox.record, has_booted, e);
}

int step_wake(struct box *box, struct err *e)
{
	bool has_booted = false;
	struct err later;

	if (box->keeper >= 0)
		return step_give_rules(box, e);
	if (steps_check_open(e) < 0 || pools_make_room(&box->share, box->tenant, box->size, e) < 0)
		return -1;
	if (start_guest(box, &has_booted, e) < 0) {
		(void)!(step_observe(box, &later) ?: step_offer(box, &later));
		return settings.node && e->errnum >= 500 ? wrap(e, "node '%s'", settings.node) : -1;
	}
	if (step_observe(box, e) < 0 || step_give_rules(box, e) < 0)
		return -1;
	if (has_booted)
		step_restart_services(box);
	step_tell(box, box->now.is_paused ? "resume" : "wake", has_booted ? "booted" : NULL);
	return 0;
}

int step_sleep(struct box *box, struct err *e)
{
	struct err later;
	const int result = box->keeper < 0 ? 0 : sandbox_pause(&box->sandbox, e);

	if (result == 0)
		unlinkat(box->sandbox.record.dir, AWAKE_FILE, 0);
	box->offered_ms = 0;
	fd_drop(&box->keeper);
	return step_observe(box, result < 0 ? &later : e) ?: result;
}
