/* The chores that report a folder's changes. */
#pragma once

#include "agent/chore.h"

chore_fn watcher_stream, watcher_start, watcher_take, watcher_stop;
