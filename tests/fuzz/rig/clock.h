/* The product's clock and timers. Time passes only when the input says so, and at no cost. */
#pragma once

#include "base/util.h"

#define CLOCK_START_NS (1000 * NS_PER_S)

void clock_reset(void);
/* Fires the timers that fall due. */
void clock_advance(uint64_t ms);
/* Whether a timer that does not repeat is running. */
bool clock_has_alarm(void);
