#include "vmm/restore_timing.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/log.h"

static uint64_t last_ns; /* 0 unless a load is being timed */
static uint64_t spent_ns[PHASE_COUNT];

void restore_timing_begin(void)
{
	last_ns = log_settings()->level >= LOG_DEBUG ? monotonic_ns() : 0;
}

void restore_phase_end(enum restore_phase phase)
{
	if (!last_ns)
		return;

	const uint64_t now = monotonic_ns();
	spent_ns[phase] = now - last_ns;
	last_ns = now;
}

void restore_timing_log(void)
{
	static const char *const names[PHASE_COUNT] = { "read",	    "vm",      "irqchip", "vcpus",
							"eventfds", "threads", "memory",  "devices",
							"state",    "prefault" };
	scoped_buffer line = { 0 };

	if (!last_ns)
		return;
	for (enum restore_phase phase = 0; phase < PHASE_COUNT; phase++)
		buffer_printf(&line, " %s=%" PRIu64, names[phase], spent_ns[phase] / 1000);
	log_debug("Phases in microseconds:%.*s", (int)line.len, line.bytes);
}
