/* wick-service: the subcommands of `wick` that need shared libraries. */
#include "cli/dispatch.h"
#include "cli/service/commands.h"

int main(int argc, char **argv)
{
	static const struct subcommand *const subcommands[] = {
		&serve_command,
		&mcp_command,
		&key_add_command,
		&key_ls_command,
		&key_rm_command,
		&quota_command,
		&usage_command,
		&gateway_command,
		&template_push_command,
		&sweep_command,
		NULL,
	};

	return dispatch_main(subcommands, argc, argv);
}
