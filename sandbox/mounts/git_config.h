/* Shows a guest the config of a repository in a live folder, and makes its harmless changes. */
#pragma once

#include "sandbox/mounts/live_folder.h"

/*
 * Returns whether the guest must get @copy in place of @file, which is at @path. The copy is empty
 * if the file cannot be checked.
 */
bool live_config_copy(const struct live_folder *folder, const char *path, int file,
		      struct buffer *copy);
/* @file has what the guest wants at @path, or is -1 for a deletion. */
must_check int live_config_change(struct live_folder *folder, const char *path, int file,
				  struct err *e);
