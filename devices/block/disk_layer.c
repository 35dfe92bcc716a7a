#include "devices/block/disk_layer.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/fd.h"

#define LAYER_VERSION 1
#define PART_ALIGNMENT (64 * KiB) /* a whole number of pages on any host */
#define SECTORS_MAX (INT64_MAX / 2 / SECTOR_SIZE)
#define BITMAP_OFFSET PART_ALIGNMENT
#define BITMAP_PIECE (4 * KiB)
#define MAGIC "WICKLAYR"

struct header {
	char magic[8];
	uint64_t version;
	uint64_t sectors;
	struct layer_id id, parent;
	struct base_identity base;
};

uint64_t disk_layer_offset(const struct disk_layer *layer, uint64_t sector)
{
	return BITMAP_OFFSET + layer->bitmap_size + sector * SECTOR_SIZE;
}

static int choose_id(struct layer_id *id)
{
	return getrandom(id, sizeof(*id), 0) < 0 ? -1 : 0;
}

static int format(struct disk_layer *layer, uint64_t sectors, struct layer_id parent, struct err *e)
{
	struct header header = {
		.magic = MAGIC, .version = LAYER_VERSION, .sectors = sectors, .parent = parent
	};

	if (choose_id(&header.id) < 0 ||
	    ftruncate(layer->fd, (off_t)disk_layer_offset(layer, sectors)) < 0 ||
	    pwrite_all(layer->fd, &header, sizeof(header), 0) < 0) {
		int result = fail_errno(e, "format");

		return ftruncate(layer->fd, 0) < 0 ? advise(e, "delete the file") : result;
	}
	layer->id = header.id;
	layer->id_is_fresh = true;
	return 0;
}

static int check(struct disk_layer *layer, uint64_t file_size, uint64_t sectors,
		 struct layer_id parent, struct err *e)
{
	struct header header = { 0 };

	if (pread_all(layer->fd, &header, min_u64(file_size, sizeof(header)), 0) < 0)
		return fail_errno(e, "read");
	if (memcmp(header.magic, MAGIC, strlen(MAGIC)) != 0)
		return fail_as(e, ERR_CORRUPT,
			       "not a Wick disk layer; give one, or an empty file as a "
			       "writable top");
	if (header.version != LAYER_VERSION)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "it has format version %" PRIu64
			       ", and this release reads %d; upgrade Wick",
			       header.version, LAYER_VERSION);
	if (header.sectors != sectors)
		return fail(e,
			    "it is for a base of %" PRIu64 " sectors, and this one has %" PRIu64
			    "; give the base that it was made on",
			    header.sectors, sectors);
	if (memcmp(&header.parent, &parent, sizeof(parent)) != 0)
		return fail(e, "it was not made on what lies below it, or that has been written "
			       "since; give the original layers, lowest first");
	if (file_size < disk_layer_offset(layer, sectors))
		return fail_as(e, ERR_CORRUPT, "truncated after %" PRIu64 " bytes; copy it again",
			       file_size);
	layer->id = header.id;
	layer->base = header.base;
	return 0;
}

int disk_layer_open(struct disk_layer *layer, int fd, uint64_t file_size, bool writable,
		    uint64_t sectors, struct layer_id parent, struct err *e)
{
	*layer = (struct disk_layer){
		.fd = fd,
		.bitmap_size = ALIGN_UP(sectors / 8 + 1, PART_ALIGNMENT),
	};

	/* A lazy mapping makes opening take the same time for any size of disk. */
	void *bitmap = mmap(NULL, layer->bitmap_size, PROT_READ | (writable ? PROT_WRITE : 0),
			    MAP_PRIVATE | MAP_NORESERVE, fd, BITMAP_OFFSET);
	if (bitmap == MAP_FAILED)
		return fail_errno(e, "map");
	layer->bitmap = bitmap;
	return file_size == 0 && writable ? format(layer, sectors, parent, e) :
					    check(layer, file_size, sectors, parent, e);
}

int disk_layer_peek(int fd, uint64_t *sectors, struct layer_id *parent, struct err *e)
{
	struct header header;

	if (pread_all(fd, &header, sizeof(header), 0) < 0 ||
	    memcmp(header.magic, MAGIC, strlen(MAGIC)) != 0 || header.sectors > SECTORS_MAX)
		return fail_as(e, ERR_CORRUPT, "not a Wick disk layer; give one");
	*sectors = header.sectors;
	*parent = header.parent;
	return 0;
}

int disk_layer_set_id(struct disk_layer *layer, struct layer_id id)
{
	layer->id = id;
	return pwrite_all(layer->fd, &id, sizeof(id), offsetof(struct header, id));
}

int disk_layer_set_base(struct disk_layer *layer, struct base_identity base)
{
	layer->base = base;
	return pwrite_all(layer->fd, &base, sizeof(base), offsetof(struct header, base));
}

void disk_layer_close(struct disk_layer *layer)
{
	free(layer->unsaved);
	if (layer->bitmap)
		munmap(layer->bitmap, layer->bitmap_size);
	fd_drop(&layer->fd);
}

bool disk_layer_holds(const struct disk_layer *layer, uint64_t sector, uint64_t *count)
{
	bool held = layer->bitmap[sector / 64] & BIT(sector % 64);

	for (uint64_t at = sector; at < sector + *count; at = ALIGN_DOWN(at, 64) + 64) {
		uint64_t word = layer->bitmap[at / 64];
		uint64_t differing = (held ? ~word : word) >> at % 64;

		if (differing) {
			*count = min_u64(*count, at + __builtin_ctzll(differing) - sector);
			break;
		}
	}
	return held;
}

/* A layer that was made on top of the old content must no longer fit. */
int disk_layer_begin_change(struct disk_layer *layer)
{
	if (layer->id_is_fresh)
		return 0;
	if (choose_id(&layer->id) < 0 || disk_layer_set_id(layer, layer->id) < 0)
		return -1;
	layer->id_is_fresh = true;
	return 0;
}

static void defer_words(struct disk_layer *layer, uint64_t offset, size_t len)
{
	if (!layer->unsaved)
		layer->unsaved = xzalloc(layer->bitmap_size / BITMAP_PIECE);
	layer->unsaved[offset / BITMAP_PIECE] = true;
	layer->unsaved[(offset + len - 1) / BITMAP_PIECE] = true;
}

int disk_layer_save_bits(struct disk_layer *layer)
{
	for (size_t at = 0; layer->unsaved && at < layer->bitmap_size; at += BITMAP_PIECE) {
		if (layer->unsaved[at / BITMAP_PIECE] &&
		    pwrite_all(layer->fd, (uint8_t *)layer->bitmap + at, BITMAP_PIECE,
			       (off_t)(BITMAP_OFFSET + at)) < 0)
			return -1;
	}
	free(layer->unsaved);
	layer->unsaved = NULL;
	return 0;
}

/* The file's bits are set first, so that a failed write leaves us and the file agreeing. */
static int mark_held(struct disk_layer *layer, uint64_t sector, uint64_t end)
{
	uint64_t words[64];

	while (sector < end) {
		const uint64_t first = sector / 64;
		size_t count = 0;

		for (; count < ARRAY_SIZE(words) && sector < end; count++) {
			uint64_t bits = min_u64(end - sector, 64 - sector % 64);

			words[count] = layer->bitmap[first + count] |
				       UINT64_MAX >> (64 - bits) << sector % 64;
			sector += bits;
		}

		const size_t offset = first * sizeof(words[0]), len = count * sizeof(words[0]);
		if (layer->defers_bits)
			defer_words(layer, offset, len);
		else if (pwrite_all(layer->fd, words, len, (off_t)(BITMAP_OFFSET + offset)) < 0)
			return -1;
		memcpy(&layer->bitmap[first], words, len);
	}
	return 0;
}

int disk_layer_hold(struct disk_layer *layer, uint64_t sector, uint64_t count)
{
	uint64_t run = count;

	if (disk_layer_holds(layer, sector, &run) && run == count)
		return 0;
	return mark_held(layer, sector, sector + count);
}
