/* The subcommands of wick-service, and what they share. */
#pragma once

#include "cli/subcommand_options.h"

#define ALLOW_HOST_HELP \
	"  --allow-host NAME      also answer to this name, and those under it; repeatable\n"
#define FLEET_HELP                                                                             \
	"The fleet is that of $WICK_BUCKET, with $WICK_MASTER_KEY_FILE. Its credentials come " \
	"from\n"                                                                               \
	"$AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY, or the rest of AWS's usual chain.\n"

struct http_server *server_from_options(const struct options *options);

extern const struct subcommand serve_command, mcp_command, key_add_command, key_ls_command,
	key_rm_command, quota_command, usage_command, gateway_command, template_push_command,
	sweep_command;
