#include "guest/agent/background_output.h"

#include <errno.h>

#include "base/fd.h"
#include "base/list.h"

struct drain {
	struct list in_all;
	struct watch source;
	struct ring *log;
	size_t keep;
};

static struct list drains = { .next = &drains, .prev = &drains };

/* A pipe without a writer reads as empty, and such a terminal fails with EIO. */
static bool read_some(const struct drain *drain)
{
	static char piece[64 * KiB];
	const ssize_t got = read(drain->source.fd, piece, sizeof(piece));
	struct ring *log = drain->log;

	if (got > 0 && log) {
		const size_t older_max = drain->keep - min_u64(drain->keep, got);

		log->start = log->end - min_u64(ring_used(log), older_max);
		(void)!ring_append(log, piece, got);
	}
	return got > 0 || (got < 0 && errno == EAGAIN);
}

static void on_output(struct watch *watch, uint32_t events)
{
	struct drain *drain = container_of(watch, struct drain, source);

	if (read_some(drain) && watch_set(watch, EPOLLIN) == 0)
		return;
	watch_close(watch);
	list_remove(&drain->in_all);
	free(drain);
}

void drain_start(struct watch *output, struct ring *log, size_t keep)
{
	if (output->fd < 0)
		return;
	watch_set(output, 0);

	struct drain *drain = xzalloc(sizeof(*drain));
	*drain = (struct drain){
		.source = watch_make(output->loop, fd_take(&output->fd), on_output),
		.log = keep ? log : NULL,
		.keep = keep,
	};
	list_append(&drains, &drain->in_all);
	on_output(&drain->source, EPOLLIN);
}

void drain_forget_log(const struct ring *log)
{
	list_for_each(struct drain, drain, &drains, in_all) {
		if (drain->log == log)
			drain->log = NULL;
	}
}
