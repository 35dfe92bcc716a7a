#pragma once

#include "cli/options.h"

extern const struct subcommand serve_command, mcp_command, key_add_command, key_ls_command,
	key_rm_command, quota_command, usage_command;
