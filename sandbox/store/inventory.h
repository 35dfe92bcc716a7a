/* What the store holds, and what it can do without. */
#pragma once

#include "sandbox/image/base.h"
#include "sandbox/keeper/client.h"

/*
 * Returns an array, by name, of descriptions with "name" and "bytes" added. One that cannot be
 * read has "error" instead of its settings.
 */
json_t *inventory_list(enum base_kind kind, struct err *e);

/* The same for the sandboxes that are kept, by id. */
json_t *inventory_list_sandboxes(struct err *e);
json_t *inventory_describe(const struct record *record, enum sandbox_state state);

struct usage {
	uint64_t count, bytes;
};

/* A disk that several share counts once. */
struct inventory {
	struct usage images, templates, sandboxes;
	struct usage snapshots; /* and workspace caches; a template's own count as the template */
};

void inventory_take(struct inventory *inventory);

/* Removes the workspace caches, the snapshots of images and, if asked, the images that nothing
 * uses. */
must_check int inventory_prune(bool removes_images, struct err *e);
