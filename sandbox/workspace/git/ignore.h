/* Finds the changes that Git ignores, so that a list can sum them up. */
#pragma once

#include "sandbox/workspace/git/repository.h"
#include "sandbox/workspace/merge.h"

/* Gives @ignored the sorted hashes of those of @paths, each with a NUL, that Git ignores. */
void ignored_find(const struct repository *repository, const struct buffer *paths,
		  struct buffer *ignored);
/* Sets ignored_len. If Git cannot tell, they are only listed in full. */
void ignored_mark(struct merge *merge, struct changes *changes);
