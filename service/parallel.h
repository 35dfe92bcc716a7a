/* Runs a function for many items on a few threads. The first failure ends the run. */
#pragma once

#include "service/util.h"

typedef int index_fn(void *context, size_t index, struct err *e);
must_check int parallel_for(size_t count, size_t threads_max, index_fn *work, void *context,
			    struct err *e);

/* Returns an array of the results, in the order of @items. A NULL result is a failure. */
typedef json_t *map_fn(const void *context, json_t *item, struct err *e);
json_t *parallel_map(json_t *items, size_t threads_max, map_fn *map, const void *context,
		     struct err *e);
