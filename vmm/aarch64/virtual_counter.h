/* The guest's virtual counter. It is one for all vCPUs, and stands still while they are paused. */
#pragma once

#include "snapshot/visitor.h"

struct machine;

struct counter {
	bool is_stopped;
	uint64_t ticks, realtime_ns; /* when it stopped */
};

void counter_stop(struct counter *counter, const struct machine *machine);
void counter_start(struct counter *counter, const struct machine *machine);
void counter_visit(struct visitor *v, struct counter *counter, const struct machine *machine);
