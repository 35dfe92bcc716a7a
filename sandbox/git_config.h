/* Finds the hooks and settings that a folder's repositories keep outside their own folders. */
#pragma once

#include "parcel/index.h"
#include "parcel/tree.h"

/*
 * Follows the core.hooksPath, include.path and linked hooks of each repository that @host has in a
 * folder of either index. Adds what those name to @named as files, and the way to each as folders.
 * It is left unsorted, with repeats.
 */
void git_config_find_named(struct tree *host, const struct index *sent, const struct index *arrived,
			   struct index *named);

/* The path that a file such as "commondir" has after @prefix; or NULL. */
char *git_read_pointer(const char *folder, const char *name, const char *prefix);
