/* Replays the host's changes to mounted files, as proto/mount_changes.h describes. */
#pragma once

#include "base/err.h"

/* Starts a thread, which no command can kill. @root must stay open. */
must_check int replay_start(int root, struct err *e);
