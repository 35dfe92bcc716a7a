#include "guest/agent/background_output.h"

#include <errno.h>

#include "base/fd.h"
#include "base/list.h"

struct reader {
	struct list in_list;
	struct watch source;
	struct ring *log;
	size_t keep;
};

static struct list readers = { .next = &readers, .prev = &readers };

/* Returns false once no writer is left: a pipe then reads as empty, and a pty fails with EIO. */
static bool read_some(const struct reader *reader)
{
	static char chunk[64 * KiB];
	const ssize_t got = read(reader->source.fd, chunk, sizeof(chunk));
	struct ring *log = reader->log;

	if (got > 0 && log) {
		const size_t older_max = reader->keep - min_u64(reader->keep, got);

		log->start = log->end - min_u64(ring_used(log), older_max);
		(void)!ring_append(log, chunk, got);
	}
	return got > 0 || (got < 0 && errno == EAGAIN);
}

static void on_output(struct watch *watch, uint32_t events)
{
	struct reader *reader = container_of(watch, struct reader, source);

	if (read_some(reader) && watch_set(watch, EPOLLIN) == 0)
		return;
	watch_close(watch);
	list_remove(&reader->in_list);
	free(reader);
}

void background_output_start(struct watch *output, struct ring *log, size_t keep)
{
	if (output->fd < 0)
		return;
	watch_set(output, 0);

	struct reader *reader = xzalloc(sizeof(*reader));
	*reader = (struct reader){
		.source = watch_make(output->loop, fd_take(&output->fd), on_output),
		.log = keep ? log : NULL,
		.keep = keep,
	};
	list_append(&readers, &reader->in_list);
	on_output(&reader->source, EPOLLIN);
}

void background_output_forget_log(const struct ring *log)
{
	list_for_each(struct reader, reader, &readers, in_list) {
		if (reader->log == log)
			reader->log = NULL;
	}
}
