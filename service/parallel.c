#include "service/parallel.h"

#include <stdatomic.h>

#include "base/thread.h"

struct crew {
	item_fn *work;
	void *context;
	size_t count;
	struct err *failure;
	_Atomic size_t next;
	_Atomic bool has_failed;
};

static void *take_items(void *context)
{
	struct crew *crew = context;
	struct err e;

	for (size_t index; !crew->has_failed && (index = crew->next++) < crew->count;) {
		if (crew->work(crew->context, index, &e) < 0 &&
		    !atomic_exchange(&crew->has_failed, true))
			*crew->failure = e;
	}
	return NULL;
}

int parallel_for(size_t count, size_t width, item_fn *work, void *context, struct err *e)
{
	scoped_heap pthread_t *threads = xzalloc(width * sizeof(*threads));
	struct crew crew = { .work = work, .context = context, .count = count, .failure = e };
	struct err ignored; /* fewer threads only take longer */
	size_t started = 0;

	while (started + 1 < min_u64(count, width) &&
	       thread_start(&threads[started], take_items, &crew, &ignored) == 0)
		started++;
	take_items(&crew);
	while (started)
		pthread_join(threads[--started], NULL);
	return crew.has_failed ? -1 : 0;
}
