/* Leaves the proxy its descriptors, and IP sockets: no file, no program, no other process. */
#pragma once

#include "base/err.h"

/* Root gets an id that nothing else has. */
must_check int confine_privileges(struct err *e);
must_check int confine_calls(struct err *e);
