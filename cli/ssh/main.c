/* wick-ssh: the subcommands of `wick` for SSH, whose server needs a shared library. */
#include "cli/dispatch.h"
#include "cli/ssh/commands.h"

int main(int argc, char **argv)
{
	static const struct subcommand *const subcommands[] = {
		&ssh_command,
		&ssh_config_command,
		&ssh_proxy_command,
		NULL,
	};

	return dispatch_main(subcommands, argc, argv);
}
