#pragma once

#include "service/util.h"

typedef int item_fn(void *context, size_t index, struct err *e);

/* Calls @work for each index below @count, on up to @width threads. The first failure ends it. */
must_check int parallel_for(size_t count, size_t width, item_fn *work, void *context,
			    struct err *e);
