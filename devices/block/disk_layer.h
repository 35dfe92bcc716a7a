/*
 * A copy-on-write layer of a disk: a header, a bit for each sector, and a sparse copy of the disk
 * that holds the sectors whose bit is set. docs/formats.md describes it.
 */
#pragma once

#include "base/err.h"
#include "base/iov.h"

#define SECTOR_SIZE 512

struct layer_id {
	uint64_t words[2];
};

/* What the lowest layer knows of its base. Both are zero if it knows nothing. */
struct base_identity {
	uint64_t digest; /* of the content */
	uint64_t stamp;	 /* of the file that had it, as it then was */
};

struct disk_layer {
	int fd;
	struct layer_id id;
	struct base_identity base;
	bool id_is_fresh; /* no other layer can have been made on top of this id */
	uint64_t *bitmap;
	size_t bitmap_size;

	/* With this, the file's bitmap changes only in disk_layer_save_bits(). */
	bool defers_bits;
	bool *unsaved; /* for each 4 KiB of the bitmap; NULL if there is none */
};

/* Takes @fd. @parent is zero for the layer on the base. Formats an empty, writable file. */
must_check int disk_layer_open(struct disk_layer *layer, int fd, uint64_t file_size, bool writable,
			       uint64_t sectors, struct layer_id parent, struct err *e);
void disk_layer_close(struct disk_layer *layer);

/* Reads what a layer says of itself, for opening it without its base. */
must_check int disk_layer_peek(int fd, uint64_t *sectors, struct layer_id *parent, struct err *e);
/* These set errno on failure. */
must_check int disk_layer_set_id(struct disk_layer *layer, struct layer_id id);
must_check int disk_layer_set_base(struct disk_layer *layer, struct base_identity base);

/* Whether the layer holds @sector. Cuts @count to the run of sectors with the same answer. */
bool disk_layer_holds(const struct disk_layer *layer, uint64_t sector, uint64_t *count);

/* Where @sector is in the layer's file. */
uint64_t disk_layer_offset(const struct disk_layer *layer, uint64_t sector);

/* These stand before and after each change to sectors, and set errno if they return -1. */
must_check int disk_layer_begin_change(struct disk_layer *layer);
must_check int disk_layer_hold(struct disk_layer *layer, uint64_t sector, uint64_t count);
/* Call once the sectors are on the host's disk, or a power loss could turn them into zeros. */
must_check int disk_layer_save_bits(struct disk_layer *layer);
