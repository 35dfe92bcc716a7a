/* wick mcp */
#include <signal.h>

#include "cli/mcp/server.h"
#include "cli/service/commands.h"
#include "sandbox/template.h"

static int serve(const struct options *options, struct err *e)
{
	static struct mcp_session session;
	struct sandbox_spec *spec = &session.spec;
	const bool has_workspace = options->text[OPTION_WORKSPACE];

	*spec = options->spec;
	if (!spec->image && !spec->template)
		spec->template = TEMPLATE_INTERPRETER;
	if (has_workspace && !spec->defaults.dir)
		spec->defaults.dir = AGENT_WORKSPACE;

	/* The sandbox is made on first use, but a wrong option is better reported now. */
	if (network_spec_check(&spec->network, e) < 0)
		return -1;
	if (options_open_workspace(options, WORKSPACE_SESSION, &spec->workspace, e) < 0)
		return -1;
	session.mounts = mounts_spec_check(spec, e);
	if (!session.mounts)
		return -1;
	if (spec->template && !template_is_built_in(spec->template) &&
	    base_check_exists(BASE_TEMPLATE, spec->template, e) < 0)
		return -1;
	(void)signal(SIGPIPE, SIG_IGN);
	return mcp_serve(&session, e);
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
		"  -v, --volume SOURCE:PATH[:ro]\n"
		"                         mount a host folder or file, whose changes are live and "
		"have\n"
		"                         no undo; a SOURCE without a '/' is a volume; repeatable\n"
		"\n"
		"--image, --exclude, --include, --allow, --secret, --env and the size and limits "
		"are\n"
		"as for 'wick run'.\n",
	.options = OPTIONS(WORKSPACE_OPTIONS),
	.settings = SETTINGS_ALL & ~(SETTINGS_NAME | SETTINGS_LIFETIME | SETTINGS_PORTS),
	.needs_kvm = true,
	.run = serve,
};
