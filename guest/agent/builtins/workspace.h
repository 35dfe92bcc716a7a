/*
 * What the workspace's built-ins share. A large workspace is an overlay whose lower directory holds
 * the host's files, so its changes can be found without reading the whole tree.
 */
#pragma once

#include "guest/agent/builtin.h"

/* Makes the upper directory, and mounts the overlay. */
must_check int overlay_create(struct err *e);
must_check int overlay_mount(struct err *e);
bool overlay_exists(void);
must_check int overlay_check_mounted(struct err *e);

/* Prepares overlay_is_untouched(). Returns false if that cannot work, as with a nested mount. */
bool overlay_scan(void);
/* Whether @path, and all beneath it, is the same as in the lower directory. */
bool overlay_is_untouched(void *context, const char *path);

/* Does BUILTIN_UPDATE_WORKSPACE, and adds the stamp of each new file to @stamps. */
must_check int update_apply(struct buffer *stamps, struct err *e);
