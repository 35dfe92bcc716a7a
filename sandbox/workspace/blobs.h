/*
 * The bytes of versions that a later sync needs and neither side may still have: the bases of text
 * files, what is pending, and the guest's Git state. They are found by their hash. Those that are
 * stored lie in files that never change, so that forks share them.
 */
#pragma once

#include "base/file.h"
#include "proto/archive/version.h"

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

/* Its file must last, or be given to blobs_own(), which returns @fd. */
void blobs_add(struct blobs *blobs, struct blob blob);
int blobs_own(struct blobs *blobs, int fd);
/* Of a file or link in an archive's index. */
struct blob blob_of_item(const struct item *item, int archive);
bool blobs_find(struct blobs *blobs, uint64_t hash, struct blob *found);

/* Returns it with a NUL after it; or NULL if it is over @max bytes, or cannot be read. */
char *blob_read(struct blob blob, uint64_t max);
bool blob_is_text(struct blob blob);
/* Makes the entry for @version at @path, with any target in @target, and seeks to the content. */
must_check int blob_to_entry(struct blob blob, struct version version, const char *path,
			     struct archive_entry *entry, char target[PATH_MAX]);

/* Both are sorted sets of hashes. Of the second, only text is stored. */
must_check int blobs_store(struct blobs *blobs, const struct buffer *needed,
			   const struct buffer *needed_if_text, enum durability durability,
			   struct err *e);
