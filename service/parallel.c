#include "service/parallel.h"

#include <stdatomic.h>

#include "base/thread.h"

struct parallel_run {
	index_fn *work;
	void *context;
	size_t count;
	struct err *failure;
	_Atomic size_t next;
	_Atomic bool has_failed;
};

static void *take_items(void *context)
{
	struct parallel_run *run = context;
	struct err e;

	for (size_t index; !run->has_failed && (index = run->next++) < run->count;) {
		if (run->work(run->context, index, &e) < 0 &&
		    !atomic_exchange(&run->has_failed, true))
			*run->failure = e;
	}
	return NULL;
}

int parallel_for(size_t count, size_t threads_max, index_fn *work, void *context, struct err *e)
{
	scoped_heap pthread_t *threads = xzalloc(threads_max * sizeof(*threads));
	struct parallel_run run = {
		.work = work, .context = context, .count = count, .failure = e
	};
	struct err ignored; /* fewer threads only take longer */
	size_t started = 0;

	while (started + 1 < min_u64(count, threads_max) &&
	       thread_start(&threads[started], take_items, &run, &ignored) == 0)
		started++;
	take_items(&run);
	while (started)
		pthread_join(threads[--started], NULL);
	return run.has_failed ? -1 : 0;
}

struct mapping {
	map_fn *map;
	const void *context;
	json_t *results; /* each thread replaces only its own items, so this needs no lock */
};

static int map_item(void *context, size_t index, struct err *e)
{
	const struct mapping *mapping = context;
	json_t *result = mapping->map(mapping->context, json_array_get(mapping->results, index), e);

	return result ? json_array_set_new(mapping->results, index, result) : -1;
}

json_t *parallel_map(json_t *items, size_t threads_max, map_fn *map, const void *context,
		     struct err *e)
{
	json_auto_t *results = json_copy(items);
	struct mapping mapping = { .map = map, .context = context, .results = results };

	if (parallel_for(json_array_size(items), threads_max, map_item, &mapping, e) < 0)
		return NULL;
	return json_incref(results);
}
