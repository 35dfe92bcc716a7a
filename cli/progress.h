/* Tells the user of a first boot and, on request, how long each step took. */
#pragma once

#include "sandbox/sandbox.h"

struct reporter {
	struct progress progress;
	bool shows_timings;
	uint64_t step_began;
};

void reporter_init(struct reporter *reporter, bool shows_timings);
/* @context is the reporter. */
void reporter_step_done(void *context, const char *step);
