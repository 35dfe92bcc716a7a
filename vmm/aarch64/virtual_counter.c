#include "vmm/aarch64/virtual_counter.h"

#include <inttypes.h>

#include "base/log.h"
#include "vmm/aarch64/cpu.h"
#include "vmm/machine.h"

/* KVM cannot stop the counter. It is read here, and set back before the guest runs again. */
void counter_stop(struct counter *counter, const struct machine *machine)
{
	struct err e;

	counter->realtime_ns = realtime_ns();
	counter->is_stopped = !register_get(machine->vcpus.all, KVM_REG_ARM_TIMER_CNT,
					    &counter->ticks, &e);
	if (!counter->is_stopped)
		log_warn("The guest's clock runs on: %s", e.text);
}

void counter_start(struct counter *counter, const struct machine *machine)
{
	struct err e;

	if (counter->is_stopped &&
	    register_set(machine->vcpus.all, KVM_REG_ARM_TIMER_CNT, &counter->ticks, &e) < 0)
		log_warn("The guest's clock has run on: %s", e.text);
	counter->is_stopped = false;
}

static uint64_t host_hertz(void)
{
	uint64_t hertz;

	__asm__("mrs %0, cntfrq_el0" : "=r"(hertz));
	return hertz;
}

void counter_visit(struct visitor *v, struct counter *counter, const struct machine *machine)
{
	const uint64_t now = realtime_ns();
	uint64_t hertz = host_hertz();

	if (!v->loading && !v->failed && !counter->is_stopped)
		visit_check(v, fail(v->e, "KVM did not give the guest's counter; see the log"));
	visit_begin(v, "TIME");
	visit_u64(v, &hertz);
	visit_u64(v, &counter->ticks);
	visit_u64(v, &counter->realtime_ns);
	visit_end(v);
	if (!v->loading || v->failed)
		return;

	if (hertz != host_hertz())
		visit_check(v, fail_as(v->e, ERR_INCOMPATIBLE,
				       "its counter ran at %" PRIu64
				       " Hz, and this host's runs at %" PRIu64
				       "; take a new snapshot here",
				       hertz, host_hertz()));
	if (machine->advance_clock && now > counter->realtime_ns) {
		counter->ticks += (unsigned __int128)(now - counter->realtime_ns) * hertz /
				  NS_PER_S;
		counter->realtime_ns = now;
	}
	counter->is_stopped = true;
}
