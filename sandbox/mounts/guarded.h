/* Asks the workspace's guard about a live folder. */
#pragma once

#include "sandbox/mounts/live_folder.h"

/* Appends the list for FS_ASK_GUARDED. Fails if nothing may be written. */
must_check int guarded_list(struct live_folder *folder, struct buffer *list, struct err *e);
/* Fails if a Git folder at @path would have Git run files that are there already. */
must_check int guarded_check_new_repository(struct live_folder *folder, const char *path,
					    struct err *e);
