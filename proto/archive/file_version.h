/* A path's type, mode and content hash, which is what a three-way merge compares. */
#pragma once

#include "proto/archive/confined_tree.h"
#include "proto/archive/index.h"

#define ABSENT ARCHIVE_END
#define SPECIAL ARCHIVE_UNCHANGED /* a device, FIFO or socket, or an unreadable file */

struct version {
	enum archive_type type;
	mode_t mode;
	uint64_t hash; /* of the content or target */
};

#define NO_VERSION ((struct version){ .type = ABSENT })

enum archive_type version_type_of(const struct stat *st);
/* @item may be NULL. */
struct version version_of(const struct item *item);
/* Returns @known without reading the file, if the file still has @stamp. */
struct version version_in_tree(struct tree *tree, const char *path, uint64_t stamp,
			       struct version known);
bool versions_match(struct version a, struct version b);

static inline struct version version_at(struct tree *tree, const char *path)
{
	return version_in_tree(tree, path, 0, NO_VERSION);
}
