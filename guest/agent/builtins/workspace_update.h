/* Takes the host's changes into the workspace, and overwrites none that a command has made. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

/* Does BUILTIN_UPDATE_WORKSPACE, and adds the stamp of each new file to @stamps. */
must_check int update_apply(struct buffer *stamps, struct err *e);
