/* Tells the user of a first boot and, on request, how long each step took. */
#pragma once

#include "sandbox/sandbox.h"

struct steps {
	struct progress progress;
	bool shows_timings;
	uint64_t began;
};

void steps_begin(struct steps *steps, bool shows_timings);
void steps_note(struct steps *steps, const char *step);
void steps_tell_ports(struct sandbox *sandbox);
