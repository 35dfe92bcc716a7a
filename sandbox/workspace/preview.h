/* What a write-back would do, without doing it. */
#pragma once

#include "sandbox/workspace/merge.h"

/* Calls @show, which may be NULL, for each change. Returns how many there are, or -1. */
must_check ssize_t preview_merge(struct merge *merge, preview_fn *show, void *context,
				 struct err *e);
