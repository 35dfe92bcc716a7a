#include "sandbox/keeper/disk_layers.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/fd.h"

#define LONG_CHAIN 16
#define MERGED_MIN 8

static int open_layer(const struct record *record, size_t level, int access, struct err *e)
{
	return record_open(record, RECORD_LAYER, record->layers.numbers[level], access, e);
}

static int create_layer(const struct record *record, struct err *e)
{
	return record_open(record, RECORD_LAYER, record->next_number, O_RDWR | O_CREAT | O_TRUNC,
			   e);
}

static int open_layers(struct vm_disk *disk, const struct record *record, size_t first, size_t end,
		       struct err *e)
{
	for (size_t level = first; level < end; level++) {
		const bool is_top = level + 1 == record->layers.count;
		const int fd = open_layer(record, level, is_top ? O_RDWR : O_RDONLY, e);

		if (fd < 0)
			return -1;
		disk->layers[disk->layer_count++] = fd;
	}
	return 0;
}

int disk_open_chain(struct vm_disk *disk, const struct record *record, struct err *e)
{
	disk->base = openat(record->dir, RECORD_DISK, O_RDONLY | O_CLOEXEC);
	if (disk->base < 0)
		return fail_errno(e, "open its disk");
	return open_layers(disk, record, 0, record->layers.count, e);
}

void disk_close_chain(struct vm_disk *disk)
{
	fd_drop(&disk->base);
	while (disk->layer_count)
		fd_drop(&disk->layers[--disk->layer_count]);
}

static struct stat stat_layer(const struct record *record, size_t level)
{
	struct stat st = { 0 };
	struct err ignored;
	scoped_fd fd = open_layer(record, level, O_PATH, &ignored);

	fstat(fd, &st);
	return st;
}

struct stat disk_stat_top(const struct record *record)
{
	return stat_layer(record, record->layers.count - 1);
}

bool disk_top_is_blank(const struct record *record)
{
	uint8_t magic[8] = { 0 };
	struct err ignored;
	scoped_fd fd = open_layer(record, record->layers.count - 1, O_RDONLY, &ignored);

	return read(fd, magic, sizeof(magic)) >= 0 && is_zero(magic, sizeof(magic));
}

int disk_unshare_top(struct record *record, struct err *e)
{
	struct chain *layers = &record->layers;

	/* A crash came before its header reached the disk, and so before any flush by the guest. */
	while (layers->count > 1 && disk_top_is_blank(record))
		layers->count--;
	return disk_stat_top(record).st_nlink > 1 ? disk_add_top(record, e) : 0;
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
 * The lowest layer is the template's. One that is larger than all above it is left too, so that
 * what was written once is not copied again at every merge.
 */
static size_t first_to_merge(const struct record *record, size_t top)
{
	uint64_t above = 0;
	size_t first = 1;

	for (size_t level = first; level < top; level++)
		above += stat_layer(record, level).st_blocks;
	for (; top - first > MERGED_MIN; first++) {
		const uint64_t own = stat_layer(record, first).st_blocks;

		above -= own;
		if (own <= above)
			break;
	}
	return first;
}

int disk_shorten(struct record *record, struct err *e)
{
	struct chain *layers = &record->layers;
	scoped_disk files = DISK_INIT;

	if (layers->count < LONG_CHAIN)
		return 0;

	const size_t top = layers->count - 1, first = first_to_merge(record, top);
	files.layers[files.layer_count++] = create_layer(record, e);
	if (files.layers[0] < 0 || open_layers(&files, record, first, top, e) < 0 ||
	    monitor_merge_layers(files.layers, files.layer_count, e) < 0)
		return -1;
	layers->numbers[first] = record->next_number++;
	layers->numbers[first + 1] = layers->numbers[top];
	layers->count = first + 2;
	return 1;
}
