#include "service/housekeeper.h"

#include <malloc.h>

#include "sandbox/talk.h"
#include "service/catalog.h"
#include "service/life.h"
#include "service/storage.h"

#define TICK_US 250000
#define AWAKE_PERIOD_MS 5000
#define ASLEEP_PERIOD_MS 60000
#define SETTLE_PERIOD_S 5
#define SWEEP_PERIOD_S 3600
#define GAUGE_PATIENCE_NS (10 * NS_PER_S)
#define HELPERS_MAX 256	  /* a guest that does not answer holds one up */
#define WORK_US_PER_MS 10 /* a hundredth of one CPU */

static unsigned helpers; /* guarded by box_lock */

static bool shows_work(const struct sample *last, const struct sample *new)
{
	return new->gauge.connections_open ||
	       new->gauge.connections_made != last->gauge.connections_made ||
	       new->gauge.work_us - last->gauge.work_us >
		       (uint64_t)(new->time_ms - last->time_ms) * WORK_US_PER_MS;
}

/* @sample is NULL if the guest was too busy to answer. */
static void add_sample(struct box *box, const struct sample *sample)
{
	struct buffer *samples = &box->samples;

	hold(&box_lock);
	if (!sample || !samples->len ||
	    shows_work((struct sample *)(samples->bytes + samples->len) - 1, sample))
		box->now.active_ms = now_ms();
	if (sample && samples->len == SAMPLES_MAX * sizeof(*sample))
		buffer_consume(samples, sizeof(*sample));
	buffer_append(samples, sample, sample ? sizeof(*sample) : 0);
}

void housekeeper_sample(struct box *box)
{
	const struct command_spec chore = { (char *[]){ CHORE_GAUGE, NULL }, .is_chore = true };
	scoped_stay stay = { 0 };
	scoped_talk talk = TALK_INIT;
	scoped_buffer answer = { 0 };
	struct sample sample;
	struct err ignored;

	if (!stay_peek(&stay, box))
		return;
	talk.deadline = monotonic_ns() + GAUGE_PATIENCE_NS;

	const bool has_answered = talk_open(&talk, &stay.record, &chore, NULL, &ignored) == 0 &&
				  talk_finish(&talk, &answer, sizeof(sample.gauge), &ignored) ==
					  0 &&
				  answer.len == sizeof(sample.gauge);
	if (has_answered)
		memcpy(&sample.gauge, answer.bytes, sizeof(sample.gauge));
	sample.time_ms = now_ms();
	add_sample(box, has_answered ? &sample : NULL);
}

static bool has_expired(const struct box_view *view, json_int_t now)
{
	return !view->is_paused && now >= view->ends_ms;
}

static void end_tending(struct box *box)
{
	hold(&box_lock);
	box->now.tended_ms = now_ms();
	box->is_tended = false;
	helpers--;
}

static void *tend(void *reference)
{
	scoped_box *box = reference;
	scoped_view view = box_view(box);

	if (!has_expired(&view, now_ms()))
		housekeeper_sample(box);
	life_tend(box);
	end_tending(box);
	return NULL;
}

static bool is_due(struct box *box, void *context)
{
	const json_int_t now = *(json_int_t *)context, waited = now - box->now.tended_ms;
	const json_int_t period = box->now.is_awake ? AWAKE_PERIOD_MS : ASLEEP_PERIOD_MS;
	const bool is_newly_expired = has_expired(&box->now, now) && waited >= 1000;

	if (box->is_tended || helpers == HELPERS_MAX ||
	    (waited >= 0 && waited < period && !is_newly_expired))
		return false;
	helpers++;
	return box->is_tended = true;
}

static void *watch_boxes(void *unused)
{
	while (!is_draining) {
		scoped_boxes due = boxes_select(is_due, &(json_int_t){ now_ms() });
		struct err e;

		for_each_box(at, due) {
			if (start_thread(tend, *at, &e) == 0)
				*at = NULL;
			else
				end_tending(*at);
		}
		usleep(TICK_US);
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
	return start_thread(watch_boxes, NULL, e) ?: start_thread(keep_books, NULL, e);
}
