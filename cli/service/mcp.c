/* wick mcp */
#include <signal.h>

#include "cli/mcp/server.h"
#include "cli/service/commands.h"
#include "sandbox/image/built_in_templates.h"

static int serve(const struct options *options, struct err *e)
{
	static struct desk desk = { .workspace = WORKSPACE_INIT, .sandbox = SANDBOX_INIT };
	const char *workspace = options->text[OPTION_WORKSPACE];
	struct sandbox_spec *spec = &desk.spec;

	*spec = options_sandbox(options);
	spec->defaults = options_command(options, 0);
	if (!spec->image && !spec->template)
		spec->template = TEMPLATE_INTERPRETER;
	if (workspace && !spec->defaults.dir)
		spec->defaults.dir = AGENT_WORKSPACE;

	/* The sandbox is made on first use, but what is wrong is better said now. */
	json_auto_t *network = network_make(&spec->network, e);
	if (!network ||
	    (workspace && workspace_open(&desk.workspace, workspace, options->lists[OPTION_EXCLUDE],
					 options->lists[OPTION_INCLUDE], e) < 0) ||
	    (spec->template && !template_is_built_in(spec->template) &&
	     base_check_exists(BASE_TEMPLATE, spec->template, e) < 0))
		return -1;
	(void)signal(SIGPIPE, SIG_IGN);
	return mcp_serve(&desk, e);
}

const struct subcommand mcp_command = {
	.name = "mcp",
	.help = "Usage: wick mcp [OPTION]...\n"
		"Be an MCP server on standard input and output, with one sandbox for the client.\n"
		"\n"
		"  --template NAME        (default: " TEMPLATE_INTERPRETER
		", which also runs code)\n"
		"  --workspace DIR[:ro]   copy DIR to /workspace, and sync before and after each "
		"tool\n"
		"\n"
		"--image, --exclude, --include, --allow, --secret, --env and the size and limits "
		"are\n"
		"as for 'wick run'.\n",
	.options = OPTIONS(WORKSPACE_OPTIONS),
	.settings = SETTINGS_ALL & ~(SETTINGS_NAME | SETTINGS_LIFETIME | SETTINGS_PORTS),
	.needs_kvm = true,
	.run = serve,
};
