/* Mounts the host's live folders and volumes. */
#pragma once

#include "base/err.h"
#include "proto/channel.h"

/* Takes what follows struct agent_sync. Each mount is tried once in a guest's life. */
must_check int mounts_apply(struct message *message, struct err *e);
