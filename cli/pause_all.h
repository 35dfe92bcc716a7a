/* wick pause --all */
#pragma once

#include "base/err.h"

/* One that cannot be paused is named on standard error, and holds up none of the others. */
must_check int pause_all(struct err *e);
