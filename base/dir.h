/* Making and listing folders. Failures here set errno. */
#pragma once

#include <dirent.h>
#include <sys/types.h>

#include "base/util.h"

/* Like mkdir -p. @path is changed and restored. */
must_check int make_dirs(char *path, mode_t mode);

/* The real path, as far as it exists. */
char *path_real(const char *path, bool follows_last_name);

/* Like rm -rf, as far as it can. */
void dir_remove(int parent, const char *name, int depth_max);
/* The same for a folder of any depth, and of any modes, with few descriptors. */
void dir_remove_deep(int parent, const char *name);

/* The last name of @path may not be a link. */
DIR *listing_open(int parent, const char *path);
/* Leaves out "." and "..". A NULL listing is empty. */
const char *listing_next(DIR *listing);
/* For the *at() calls. -1 for a NULL listing. */
int listing_fd(DIR *listing);

static inline void listing_drop(DIR **listing)
{
	if (*listing)
		closedir(*listing);
}
#define scoped_listing scoped(listing_drop) DIR
