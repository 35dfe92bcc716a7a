/* Arm's PL031 real-time clock. It follows the host's time of day, and its alarm never rings. */
#pragma once

#include "snapshot/visitor.h"

struct pl031 {
	uint32_t offset; /* seconds ahead of the host, modulo 2^32 */
	uint32_t loaded, match, interrupt_mask;
};

/* Any thread may call these. The registers are 32 bits wide. */
uint32_t pl031_read(const struct pl031 *rtc, unsigned offset);
void pl031_write(struct pl031 *rtc, unsigned offset, uint32_t value);

void pl031_visit(struct visitor *v, struct pl031 *rtc);
