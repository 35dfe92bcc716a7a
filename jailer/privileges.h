/* Resource limits, ids and capabilities. */
#pragma once

#include "jailer/options.h"

/* Sets the limits, takes the jail's ids, and gives up every capability for good, even as uid 0. */
must_check int privileges_drop(const struct options *options, struct err *e);
