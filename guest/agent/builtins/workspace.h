/* The builtins for AGENT_WORKSPACE. */
#pragma once

#include "guest/agent/builtin.h"

builtin_fn workspace_open, workspace_mount, workspace_sync, workspace_close, workspace_update;
