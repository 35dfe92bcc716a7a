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

static unsigned shared_threads; /* guarded by box_lock */

static bool shows_work(const struct sample *last, const struct sample *new)
{
	return new->stats.connections_open ||
	       new->stats.connections_made != last->stats.connections_made ||
	       new->stats.work_us - last->stats.work_us >
		       (uint64_t)(new->time_ms - last->time_ms) * WORK_US_PER_MS;
}

static void mark_active(struct box *box)
{
	hold(&box_lock);
	box->now.active_ms = now_ms();
}

static void add_sample(struct box *box, const struct sample *sample)
{
	struct buffer *samples = &box->samples;

	hold(&box_lock);
	if (!samples->len ||
	    shows_work((struct sample *)(samples->bytes + samples->len) - 1, sample))
		box->now.active_ms = now_ms();
	if (samples->len == SAMPLES_MAX * sizeof(*sample))
		buffer_consume(samples, sizeof(*sample));
	buffer_append(samples, sample, sizeof(*sample));
}

/* Returns false if the guest sleeps, is too busy to answer, or has an agent without that builtin.
 */
static bool ask_guest(struct box *box, const char *builtin, void *answer, size_t len)
{
	const struct command_spec command = { .argv = (char *[]){ (char *)builtin, NULL },
					      .is_builtin = true };
	scoped_stay stay = { 0 };
	scoped_talk talk = TALK_INIT;
	scoped_buffer output = { 0 };
	struct err ignored;

	if (!stay_peek(&stay, box))
		return false;
	talk.deadline = monotonic_ns() + GUEST_TIMEOUT_NS;
	if (talk_open(&talk, &stay.record, &command, NULL, &ignored) < 0 ||
	    talk_finish(&talk, &output, len, &ignored) < 0 || output.len != len)
		return false;
	memcpy(answer, output.bytes, len);
	return true;
}

void housekeeper_sample(struct box *box)
{
	struct sample sample;

	if (!ask_guest(box, BUILTIN_STATS, &sample.stats, sizeof(sample.stats))) {
		mark_active(box);
		return;
	}
	sample.time_ms = now_ms();
	add_sample(box, &sample);
}

/* A guest that cannot say that it has no timer stays awake. */
static void hibernate_if_idle(struct box *box)
{
	scoped_view view = box_view(box);
	struct agent_timers timers;

	if (!settings.idle_s || view.users || now_ms() - view.active_ms < settings.idle_s * 1000LL)
		return;
	if (ask_guest(box, BUILTIN_TIMERS, &timers, sizeof(timers)) && !timers.are_pending)
		life_hibernate(box, view.active_ms);
	else
		mark_active(box);
}

static bool has_passed(json_int_t period_ms, json_int_t since_ms, json_int_t now)
{
	return now < since_ms || now - since_ms >= period_ms; /* the clock may have been set back */
}

static bool begin_sampling(struct box *box, void *now)
{
	if (box->is_sampled || !box->now.is_awake ||
	    !has_passed(AWAKE_PERIOD_MS, box->now.sampled_ms, *(json_int_t *)now))
		return false;
	box->is_sampled = true;
	return true;
}

static void end_sampling(struct box *box)
{
	hold(&box_lock);
	box->now.sampled_ms = now_ms();
	box->is_sampled = false;
}

static void *sample_box(void *reference)
{
	scoped_box *box = reference;

	housekeeper_sample(box);
	hibernate_if_idle(box);
	end_sampling(box);
	return NULL;
}

static bool begin_tending(struct box *box, void *context)
{
	const json_int_t now = *(json_int_t *)context;
	const bool has_expired = !box->now.is_paused && now >= box->now.ends_ms;
	const json_int_t usual_period = box->now.is_awake ? AWAKE_PERIOD_MS : ASLEEP_PERIOD_MS;
	const unsigned threads_max = has_expired ? SHARED_THREADS_MAX : SHARED_THREADS_MAX / 2;

	if (box->is_tended ||
	    !has_passed(has_expired ? EXPIRED_PERIOD_MS : usual_period, box->now.tended_ms, now))
		return false;
	if (!box->now.is_awake && shared_threads >= threads_max)
		return false;
	box->is_tended = true;
	box->has_shared_thread = !box->now.is_awake;
	shared_threads += box->has_shared_thread;
	return true;
}

static void end_tending(struct box *box)
{
	hold(&box_lock);
	box->now.tended_ms = now_ms();
	box->is_tended = false;
	shared_threads -= box->has_shared_thread;
}

static void *tend_box(void *reference)
{
	scoped_box *box = reference;

	if (box->has_shared_thread)
		life_tend_if_asleep(box);
	else
		life_tend(box);
	end_tending(box);
	return NULL;
}

/* Calls @run on a new thread for each box that @begin chooses. */
static void start_threads(bool (*begin)(struct box *box, void *now), void *(*run)(void *box),
			  void (*end)(struct box *box))
{
	scoped_boxes due = boxes_select(begin, &(json_int_t){ now_ms() });
	struct err e;

	for_each_box(at, due) {
		if (start_thread(run, *at, &e) == 0) {
			*at = NULL;
			continue;
		}
		note_failure("tend", (*at)->id, &e);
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

/* Takes the box out of the list, unless it must be tried again. */
static int wake_box(void *boxes, size_t index, struct err *e)
{
	struct box **box = (struct box **)boxes + index;

	if (!*box || is_draining)
		return 0;
	if (life_wake_if_interrupted(*box, e) == 0 || e->errnum == 404)
		box_drop(box);
	else
		note_failure("wake", (*box)->id, e);
	return 0;
}

static bool has_any(const struct buffer *boxes)
{
	for_each_box(at, *boxes) {
		if (*at)
			return true;
	}
	return false;
}

static bool is_asleep(struct box *box, void *unused)
{
	return !box->now.is_awake && !box->now.is_paused;
}

static void *wake_interrupted_boxes(void *unused)
{
	scoped_boxes asleep = boxes_select(is_asleep, NULL);
	struct err ignored;

	for (unsigned rest_s = 0; !is_draining && has_any(&asleep); rest_s = WAKE_RETRY_S) {
		sleep(rest_s);
		(void)!in_parallel(asleep.len / sizeof(struct box *), WAKES_AT_ONCE, wake_box,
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
			storage_sweep_uploads();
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
