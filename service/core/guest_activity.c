#include "service/core/guest_activity.h"

#include "service/core/lifecycle.h"

#define SAMPLES_MAX 360
#define GUEST_TIMEOUT_NS (10 * NS_PER_S)
#define WORK_US_PER_MS 10 /* a hundredth of one CPU */

static bool shows_work(const struct sample *last, const struct sample *new)
{
	return new->stats.connections_open ||
	       new->stats.connections_made != last->stats.connections_made ||
	       new->stats.work_us - last->stats.work_us >
		       (uint64_t)(new->time_ms - last->time_ms) * WORK_US_PER_MS;
}

static void add_sample(struct instance *inst, const struct sample *sample)
{
	struct buffer *samples = &inst->samples;

	scoped_lock(&inst->service->lock);
	if (!samples->len ||
	    shows_work((struct sample *)(samples->bytes + samples->len) - 1, sample))
		inst->state.active_ms = now_ms();
	if (samples->len == SAMPLES_MAX * sizeof(*sample))
		buffer_consume(samples, sizeof(*sample));
	buffer_append(samples, sample, sizeof(*sample));
}

/* Returns false if the guest sleeps, is too busy to answer, or has an agent without @builtin. */
static bool query_guest(struct instance *inst, char *builtin, void *answer, size_t len)
{
	const struct command_spec command = { .argv = (char *[]){ builtin, NULL },
					      .is_builtin = true,
					      .skips_audit = true };
	scoped_guest_ref *guest = guest_ref_peek(inst);
	scoped_buffer output = { 0 };
	struct err ignored;

	if (!guest)
		return false;
	guest->cancellation.deadline = monotonic_ns() + GUEST_TIMEOUT_NS;
	guest->session = exec_open(inst->sandbox, &command, &guest->cancellation, &ignored);
	if (!guest->session || exec_finish(guest->session, &output, len, &ignored) < 0 ||
	    output.len != len)
		return false;
	memcpy(answer, output.bytes, len);
	return true;
}

void activity_sample(struct instance *inst)
{
	struct sample sample;

	if (!query_guest(inst, BUILTIN_STATS, &sample.stats, sizeof(sample.stats))) {
		instance_touch(inst, 0);
		return;
	}
	sample.time_ms = now_ms();
	add_sample(inst, &sample);
}

void activity_hibernate_if_idle(struct instance *inst)
{
	scoped_instance_state state = instance_state(inst);
	const json_int_t idle_ms = inst->service->settings.idle_s * 1000LL;
	struct agent_timers timers;

	if (!idle_ms || state.users || now_ms() - state.active_ms < idle_ms)
		return;
	if (query_guest(inst, BUILTIN_TIMERS, &timers, sizeof(timers)) && !timers.are_pending)
		lifecycle_hibernate(inst, state.active_ms);
	else
		instance_touch(inst, 0);
}
