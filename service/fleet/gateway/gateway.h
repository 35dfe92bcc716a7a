/* `wick gateway`: the fleet's front. All that it keeps can be asked for again. */
#pragma once

#include "service/util.h"

/* Serves with the global settings, and exits after SIGTERM or SIGINT. Returns only a failure. */
must_check int gateway_run(struct err *e);
