/* Finds the changes that Git ignores, so that a list can summarize them. */
#pragma once

#include "sandbox/workspace/git/repository.h"
#include "sandbox/workspace/merge.h"

/* Gives @ignored the sorted hashes of those of @paths, each with a NUL, that Git ignores. */
void ignored_find(const struct repository *repository, const struct buffer *paths,
		  struct buffer *ignored);
/* Sets ignored_len in the merge's changes. If Git fails, they are merely listed in full. */
void ignored_mark(struct merge *merge);
