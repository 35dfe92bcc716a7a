/*
 * Any work on an awake sandbox may wait for its guest, for as long as that guest likes. So each has
 * threads of its own, one to reconcile it and one to sample it, and the host's memory bounds their
 * number. Only the work on sleeping sandboxes shares a limited set of threads.
 */
#include "service/core/housekeeping.h"

#include <malloc.h>
#include <sys/mman.h>

#include "service/core/disk_usage.h"
#include "service/core/guest_activity.h"
#include "service/core/template_catalog.h"
#include "service/parallel.h"

#define TICK_US 250000
#define EXPIRED_PERIOD_MS 1000
#define AWAKE_PERIOD_MS 5000
#define ASLEEP_PERIOD_MS 60000
#define FLUSH_PERIOD_S 5
#define SWEEP_PERIOD_S 3600
#define SHARED_THREADS_MAX 512 /* half of which are kept for sandboxes that have expired */
#define WAKES_AT_ONCE 16
#define WAKE_RETRY_S 30

static bool has_passed(json_int_t period_ms, json_int_t since_ms, json_int_t now)
{
	return now < since_ms || now - since_ms >= period_ms; /* the clock may have been set back */
}

static bool begin_sampling(struct instance *inst, void *now)
{
	if (inst->is_sampling || !inst->state.is_awake ||
	    !has_passed(AWAKE_PERIOD_MS, inst->state.sampled_ms, *(json_int_t *)now))
		return false;
	inst->is_sampling = true;
	return true;
}

static void end_sampling(struct instance *inst)
{
	scoped_lock(&inst->service->lock);
	inst->state.sampled_ms = now_ms();
	inst->is_sampling = false;
}

static void *sample_instance(void *reference)
{
	scoped_instance *inst = reference;

	activity_sample(inst);
	activity_hibernate_if_idle(inst);
	end_sampling(inst);
	return NULL;
}

static bool begin_reconciling(struct instance *inst, void *context)
{
	const json_int_t now = *(json_int_t *)context;
	const bool has_expired = !inst->state.is_paused && now >= inst->state.ends_ms;
	const json_int_t usual_period = inst->state.is_awake ? AWAKE_PERIOD_MS : ASLEEP_PERIOD_MS;
	const unsigned threads_max = has_expired ? SHARED_THREADS_MAX : SHARED_THREADS_MAX / 2;

	if (inst->is_reconciling || !has_passed(has_expired ? EXPIRED_PERIOD_MS : usual_period,
						inst->state.reconciled_ms, now))
		return false;
	if (!inst->state.is_awake && inst->service->shared_threads >= threads_max)
		return false;
	inst->is_reconciling = true;
	inst->has_shared_thread = !inst->state.is_awake;
	inst->service->shared_threads += inst->has_shared_thread;
	return true;
}

static void end_reconciling(struct instance *inst)
{
	scoped_lock(&inst->service->lock);
	inst->state.reconciled_ms = now_ms();
	inst->is_reconciling = false;
	inst->service->shared_threads -= inst->has_shared_thread;
}

static void *reconcile_instance(void *reference)
{
	scoped_instance *inst = reference;

	lifecycle_reconcile(inst, inst->has_shared_thread);
	end_reconciling(inst);
	return NULL;
}

/* Calls @run on a new thread for each instance that @begin chooses. */
static void start_threads(struct service *service, instance_filter *begin, void *(*run)(void *inst),
			  void (*end)(struct instance *inst))
{
	scoped_instances chosen = instances_select(service, begin, &(json_int_t){ now_ms() });
	struct err e;

	for (size_t i = 0; i < chosen.count; i++) {
		if (start_thread(run, chosen.items[i], &e) == 0) {
			chosen.items[i] = NULL;
			continue;
		}
		log_failure(EVENT_RECONCILE, chosen.items[i]->id, &e);
		end(chosen.items[i]);
	}
}

static void *watch_instances(void *context)
{
	for (struct service *service = context; !service->is_draining; usleep(TICK_US)) {
		start_threads(service, begin_reconciling, reconcile_instance, end_reconciling);
		start_threads(service, begin_sampling, sample_instance, end_sampling);
	}
	return NULL;
}

/* Takes the instance out of the list, unless it must be tried again. */
static int wake_instance(void *items, size_t index, struct err *e)
{
	struct instance **inst = (struct instance **)items + index;

	if (!*inst || (*inst)->service->is_draining)
		return 0;
	if (lifecycle_wake_if_interrupted(*inst, e) == 0 || e->code == ERR_NOT_FOUND)
		instance_unref(inst);
	else
		log_failure("wake", (*inst)->id, e);
	return 0;
}

static bool is_asleep(struct instance *inst, void *unused)
{
	return !inst->state.is_awake && !inst->state.is_paused;
}

static void *wake_interrupted_instances(void *context)
{
	struct service *service = context;
	scoped_instances asleep = instances_select(service, is_asleep, NULL);
	struct err ignored;

	for (unsigned delay_s = 0; !service->is_draining && asleep.count; delay_s = WAKE_RETRY_S) {
		sleep(delay_s);
		(void)!parallel_for(asleep.count, WAKES_AT_ONCE, wake_instance, asleep.items,
				    &ignored);
		while (asleep.count && !asleep.items[asleep.count - 1])
			asleep.count--;
	}
	return NULL;
}

/* Gives back the free pages of the heap, and keeps khugepaged from filling the holes again. */
static void trim_heap(void)
{
	const size_t size = ALIGN_DOWN(mallinfo2().arena, (size_t)getpagesize());

	madvise((char *)sbrk(0) - size, size, MADV_NOHUGEPAGE);
	(void)malloc_trim(0);
}

static void *flush_and_sweep(void *context)
{
	struct service *service = context;

	for (uint64_t seconds = 0; !service->is_draining; seconds += FLUSH_PERIOD_S) {
		capacity_flush(service);
		/* A collection may have missed a folder while a starting child had it open. */
		store_collect_garbage();
		cgroups_sweep();
		trim_heap();
		if (seconds % SWEEP_PERIOD_S == 0) {
			uploads_sweep();
			catalog_collect(service);
		}
		sleep(FLUSH_PERIOD_S);
	}
	return NULL;
}

int housekeeper_start(struct service *service, struct err *e)
{
	if (start_thread(watch_instances, service, e) < 0 ||
	    start_thread(flush_and_sweep, service, e) < 0)
		return -1;
	return start_thread(wake_interrupted_instances, service, e);
}
