/* The descriptors that the monitor inherits: 0, 1, 2 and those of --keep-fd. */
#pragma once

#include "jailer/options.h"

/* Closes all others. Whatever the jailer opens afterwards must be close-on-exec. */
must_check int descriptors_close_unlisted(const struct options *options, struct err *e);
/* Points 0, 1 and 2 at /dev/null. */
must_check int descriptors_detach_stdio(struct err *e);
