/* The builtins that report a folder's changes. */
#pragma once

#include "guest/agent/builtin.h"

builtin_fn watcher_stream, watcher_start, watcher_take, watcher_stop;
