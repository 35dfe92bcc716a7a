/* What no driver should do to registers and rings. */
#pragma once

#include "tests/fuzz/rig/input.h"

/* Takes one such step. The driver is no longer honest afterwards. */
void misbehave(struct input *in);
