/*
 * Any work on an awake sandbox may wait for its guest, for as long as that guest likes. So each has
 * threads of its own, one to enforce its time-out and quotas and one to sample it, and the host's
 * memory bounds their number. Only the work on sleeping sandboxes shares a limited set of threads.
 */
#include "service/core/housekeeper.h"

#include <malloc.h>

#include "sandbox/exec/streams.h"
#include "service/core/disk_usage.h"
#include "service/core/lifecycle.h"
#include "service/core/template_catalog.h"
#include "service/parallel.h"

#define TICK_US 250000
#define EXPIRED_PERIOD_MS 1000
#define AWAKE_PERIOD_MS 5000
#define ASLEEP_PERIOD_MS 60000
#define SETTLE_PERIOD_S 5
#define SWEEP_PERIOD_S 3600
#define GUEST_TIMEOUT_NS (10 * NS_PER_S)
#define SHARED_THREADS_MAX 512 /* half of which are kept for sandboxes that have expired */
#define WAKES_AT_ONCE 16
#define WAKE_RETRY_S 30
#define WORK_US_PER_MS 10 /* a hundredth of one CPU */

static unsigned shared_threads; /* guarded by instances_lock */

static bool shows_work(const struct sample *last, const struct sample *new)
{
	return new->stats.connections_open ||
	       new->stats.connections_made != last->stats.connections_made ||
	       new->stats.work_us - last->stats.work_us >
		       (uint64_t)(new->time_ms - last->time_ms) * WORK_US_PER_MS;
}

static void mark_active(struct instance *inst)
{
	scoped_lock(&instances_lock);
	inst->state.active_ms = now_ms();
}

static void add_sample(struct instance *inst, const struct sample *sample)
{
	struct buffer *samples = &inst->samples;

	scoped_lock(&instances_lock);
	if (!samples->len ||
	    shows_work((struct sample *)(samples->bytes + samples->len) - 1, sample))
		inst->state.active_ms = now_ms();
	if (samples->len == SAMPLES_MAX * sizeof(*sample))
		buffer_consume(samples, sizeof(*sample));
	buffer_append(samples, sample, sizeof(*sample));
}

/* Returns false if the guest sleeps, is too busy to answer, or has an agent without that builtin.
 */
static bool ask_guest(struct instance *inst, const char *builtin, void *answer, size_t len)
{
	const struct command_spec command = { .argv = (char *[]){ (char *)builtin, NULL },
					      .is_builtin = true };
	scoped_stay stay = { 0 };
	scoped_talk talk = TALK_INIT;
	scoped_buffer output = { 0 };
	struct err ignored;

	if (!stay_peek(&stay, inst))
		return false;
	talk.deadline = monotonic_ns() + GUEST_TIMEOUT_NS;
	if (talk_open(&talk, &stay.record, &command, NULL, &ignored) < 0 ||
	    talk_finish(&talk, &output, len, &ignored) < 0 || output.len != len)
		return false;
	memcpy(answer, output.bytes, len);
	return true;
}

void housekeeper_sample(struct instance *inst)
{
	struct sample sample;

	if (!ask_guest(inst, BUILTIN_STATS, &sample.stats, sizeof(sample.stats))) {
		mark_active(inst);
		return;
	}
	sample.time_ms = now_ms();
	add_sample(inst, &sample);
}

/* A guest that cannot say that it has no timer stays awake. */
static void hibernate_if_idle(struct instance *inst)
{
	scoped_instance_state view = instance_state(inst);
	struct agent_timers timers;

	if (!settings.idle_s || view.users || now_ms() - view.active_ms < settings.idle_s * 1000LL)
		return;
	if (ask_guest(inst, BUILTIN_TIMERS, &timers, sizeof(timers)) && !timers.are_pending)
		lifecycle_hibernate(inst, view.active_ms);
	else
		mark_active(inst);
}

static bool has_passed(json_int_t period_ms, json_int_t since_ms, json_int_t now)
{
	return now < since_ms || now - since_ms >= period_ms; /* the clock may have been set back */
}

static bool begin_sampling(struct instance *inst, void *now)
{
	if (inst->is_sampled || !inst->state.is_awake ||
	    !has_passed(AWAKE_PERIOD_MS, inst->state.sampled_ms, *(json_int_t *)now))
		return false;
	inst->is_sampled = true;
	return true;
}

static void end_sampling(struct instance *inst)
{
	scoped_lock(&instances_lock);
	inst->state.sampled_ms = now_ms();
	inst->is_sampled = false;
}

static void *sample_box(void *reference)
{
	scoped_instance *inst = reference;

	housekeeper_sample(inst);
	hibernate_if_idle(inst);
	end_sampling(inst);
	return NULL;
}

static bool begin_tending(struct instance *inst, void *context)
{
	const json_int_t now = *(json_int_t *)context;
	const bool has_expired = !inst->state.is_paused && now >= inst->state.ends_ms;
	const json_int_t usual_period = inst->state.is_awake ? AWAKE_PERIOD_MS : ASLEEP_PERIOD_MS;
	const unsigned threads_max = has_expired ? SHARED_THREADS_MAX : SHARED_THREADS_MAX / 2;

	if (inst->is_tended ||
	    !has_passed(has_expired ? EXPIRED_PERIOD_MS : usual_period, inst->state.tended_ms, now))
		return false;
	if (!inst->state.is_awake && shared_threads >= threads_max)
		return false;
	inst->is_tended = true;
	inst->has_shared_thread = !inst->state.is_awake;
	shared_threads += inst->has_shared_thread;
	return true;
}

static void end_tending(struct instance *inst)
{
	scoped_lock(&instances_lock);
	inst->state.tended_ms = now_ms();
	inst->is_tended = false;
	shared_threads -= inst->has_shared_thread;
}

static void *tend_box(void *reference)
{
	scoped_instance *inst = reference;

	if (inst->has_shared_thread)
		lifecycle_reconcile_if_asleep(inst);
	else
		lifecycle_reconcile(inst);
	end_tending(inst);
	return NULL;
}

/* Calls @run on a new thread for each instance that @begin chooses. */
static void start_threads(bool (*begin)(struct instance *inst, void *now), void *(*run)(void *inst),
			  void (*end)(struct instance *inst))
{
	scoped_instances due = instances_select(begin, &(json_int_t){ now_ms() });
	struct err e;

	for_each_instance(at, due) {
		if (start_thread(run, *at, &e) == 0) {
			*at = NULL;
			continue;
		}
		log_failure("tend", (*at)->id, &e);
		end(*at);
	}
}

static void *watch_boxes(void *unused)
{
	while (!is_draining) {
		start_threads(begin_tending, tend_box, end_tending);
		start_threads(begin_sampling, sample_box, end_sampling);
		usleep(TICK_US);
	}
	return NULL;
}

/* Takes the instance out of the list, unless it must be tried again. */
static int wake_box(void *instances, size_t index, struct err *e)
{
	struct instance **inst = (struct instance **)instances + index;

	if (!*inst || is_draining)
		return 0;
	if (lifecycle_wake_if_interrupted(*inst, e) == 0 || e->code == ERR_NOT_FOUND)
		instance_unref(inst);
	else
		log_failure("wake", (*inst)->id, e);
	return 0;
}

static bool has_any(const struct buffer *instances)
{
	for_each_instance(at, *instances) {
		if (*at)
			return true;
	}
	return false;
}

static bool is_asleep(struct instance *inst, void *unused)
{
	return !inst->state.is_awake && !inst->state.is_paused;
}

static void *wake_interrupted_boxes(void *unused)
{
	scoped_instances asleep = instances_select(is_asleep, NULL);
	struct err ignored;

	for (unsigned rest_s = 0; !is_draining && has_any(&asleep); rest_s = WAKE_RETRY_S) {
		sleep(rest_s);
		(void)!parallel_for(asleep.len / sizeof(struct instance *), WAKES_AT_ONCE, wake_box,
				    asleep.bytes, &ignored);
	}
	return NULL;
}

static void *keep_books(void *unused)
{
	for (uint64_t seconds = 0; !is_draining; seconds += SETTLE_PERIOD_S) {
		capacity_settle();
		(void)malloc_trim(0); /* or the heap stays as large as at its busiest */
		if (seconds % SWEEP_PERIOD_S == 0) {
			uploads_sweep();
			catalog_collect();
		}
		sleep(SETTLE_PERIOD_S);
	}
	return NULL;
}

int housekeeper_start(struct err *e)
{
	if (start_thread(watch_boxes, NULL, e) < 0 || start_thread(keep_books, NULL, e) < 0)
		return -1;
	return start_thread(wake_interrupted_boxes, NULL, e);
}
