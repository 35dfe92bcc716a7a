#include "sandbox/keeper/disk_layers.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/net/unix_socket.h"
#include "sandbox/keeper/monitor_process.h"

#define LONG_CHAIN 16
#define MERGED_MIN 8

int disk_open_layer(const struct record *record, size_t level, int access, struct err *e)
{
	return record_open(record, RECORD_LAYER, record->layers.numbers[level], access, e);
}

static int create_layer(const struct record *record, struct err *e)
{
	return record_open(record, RECORD_LAYER, record->next_number, O_RDWR | O_CREAT | O_TRUNC,
			   e);
}

bool disk_top_is_blank(const struct record *record)
{
	uint8_t magic[8] = { 0 };
	struct err ignored;
	scoped_fd fd = disk_open_layer(record, record->layers.count - 1, O_RDONLY, &ignored);

	return read(fd, magic, sizeof(magic)) >= 0 && is_zero(magic, sizeof(magic));
}

int disk_unshare_top(struct record *record, struct err *e)
{
	struct chain *layers = &record->layers;

	/* A crash came before this layer's header was written, and so before any guest's flush. */
	while (layers->count > 1 && disk_top_is_blank(record))
		layers->count--;
	return record_stat_top(record).st_nlink > 1 ? disk_add_top(record, e) : 0;
}

int disk_add_top(struct record *record, struct err *e)
{
	struct chain *layers = &record->layers;

	if (layers->count == VM_LAYERS_MAX)
		return fail(e, "its disk has %d layers, which could not be merged; free some space",
			    VM_LAYERS_MAX);

	scoped_fd fd = create_layer(record, e);
	if (fd < 0)
		return -1;
	layers->numbers[layers->count++] = record->next_number++;
	return 0;
}

/*
 * The lowest layer is the template's. A layer that is larger than all above it is left too, so that
 * old data is not copied again at every merge.
 */
static size_t first_to_merge(const struct record *record, size_t top)
{
	uint64_t above = 0;
	size_t first = 1;

	for (size_t level = first; level < top; level++)
		above += record_stat_layer(record, level).st_blocks;
	for (; top - first > MERGED_MIN; first++) {
		const uint64_t own = record_stat_layer(record, first).st_blocks;

		above -= own;
		if (own <= above)
			break;
	}
	return first;
}

int disk_shorten(struct record *record, struct err *e)
{
	struct chain *layers = &record->layers;
	scoped(passed_fds_close) struct passed_fds files = { 0 };

	if (layers->count < LONG_CHAIN)
		return 0;

	const size_t top = layers->count - 1, first = first_to_merge(record, top);
	files.fds[files.count++] = create_layer(record, e);
	for (size_t level = first; level < top && files.fds[files.count - 1] >= 0; level++)
		files.fds[files.count++] = disk_open_layer(record, level, O_RDONLY, e);
	if (files.fds[files.count - 1] < 0 || monitor_merge_layers(files.fds, files.count, e) < 0)
		return -1;
	layers->numbers[first] = record->next_number++;
	layers->numbers[first + 1] = layers->numbers[top];
	layers->count = first + 2;
	return 1;
}
