/*
 * Stores the content that a later sync needs and neither side may still have: the bases of text
 * files, pending versions, and the guest's Git state. A blob is found by its hash. The files that
 * hold blobs never change, so that forks can share them.
 */
#pragma once

#include "base/file.h"
#include "sandbox/workspace/lists.h"

#define BLOB_TEXT_MAX (4 * MiB) /* of a file that is merged by its lines */

/* A file's content, or a link's target. */
struct blob {
	uint64_t hash, offset, size;
	int fd; /* borrowed */
	bool is_stored;
};

struct blobs {
	int dir; /* borrowed; or -1 */
	struct buffer all, owned_fds;
	bool is_sorted, has_read_dir;
};

void blobs_free(struct blobs *blobs);
#define scoped_blobs scoped(blobs_free) struct blobs

/* The blob's file must stay open, or be given to blobs_own(), which returns @fd. */
void blobs_add(struct blobs *blobs, struct blob blob);
int blobs_own(struct blobs *blobs, int fd);
/* The blob of a file or link in the index of @archive. */
struct blob blob_of_item(const struct item *item, int archive);
bool blobs_find(struct blobs *blobs, uint64_t hash, struct blob *found);

/* Returns the content and a NUL; or NULL if it is over @max bytes, or cannot be read. */
char *blob_read(struct blob blob, uint64_t max);
/* The same into a file in memory; or -1. */
int blob_copy_to_memory(struct blob blob, uint64_t max);
bool blob_is_text(struct blob blob);
/* Makes the entry for @version at @path, with any target in @target, and seeks to the content. */
must_check int blob_to_entry(struct blob blob, struct version version, const char *path,
			     struct archive_entry *entry, char target[PATH_MAX]);
/* Writes @version to @path. Sets errno on failure, as the above does. */
must_check int blob_write(struct blob blob, struct version version, struct tree *tree,
			  const char *path);

/* Both are sorted sets of hashes. Of the second, only text is stored. */
must_check int blobs_store(struct blobs *blobs, const struct buffer *needed,
			   const struct buffer *needed_if_text, enum durability durability,
			   struct err *e);
