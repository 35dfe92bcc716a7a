/* What no driver should do to registers and rings. */
#pragma once

#include "tests/fuzz/rig/input.h"

enum { READ_REGISTER, WRITE_REGISTER, MOVE_RING, OFFER_CHAIN, SKIP_AHEAD, SCRIBBLE, MISDEEDS };

/* Takes one such step. The driver is no longer honest afterwards. */
void misbehave(struct input *in);
