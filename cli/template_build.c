/* wick template build */
#include "cli/commands.h"
#include "cli/progress.h"
#include "sandbox/template.h"

static int build(const struct options *options, struct err *e)
{
	const uint32_t whole_s = (uint32_t)options->timeout_s;
	const uint32_t timeout_s = whole_s + (whole_s < options->timeout_s);
	const struct recipe recipe = {
		.setup = options->lists[OPTION_SETUP],
		.start = options->text[OPTION_START],
		.ready = options->text[OPTION_READY],
		.timeout_s = options->text[OPTION_TIMEOUT] ? timeout_s : TEMPLATE_TIMEOUT_S,
	};
	struct sandbox_spec spec = options->spec;
	struct reporter reporter;

	if (recipe.ready && !recipe.start)
		return fail(e, "--ready has nothing to wait for; give --start too");
	reporter_init(&reporter, options->text[OPTION_TIMINGS]);
	spec.name = options->operands[0];
	return template_build(&spec, &recipe, &reporter.progress, e);
}

const struct subcommand template_build_command = {
	.name = "template build",
	.summary = "boot an image, prepare it, and save it warm",
	.help = "Usage: wick template build NAME [OPTION]...\n"
		"Build a template, in place of any of that name. Its commands are for /bin/sh.\n"
		"\n"
		"  --image NAME     start from this image (default: the built-in BusyBox)\n"
		"  --setup COMMAND  run this to its end; repeatable\n"
		"  --start COMMAND  then leave this running, with its output in " TEMPLATE_START_LOG
		"\n"
		"  --ready COMMAND  and save once this succeeds (default: at once)\n"
		"  --timeout S      the limit for each of those (default 3600; 0: none)\n"
		"\n"
		"--cpus, --memory, --disk, --cpu-baseline, --env, --user and --workdir are as for\n"
		"'wick run', and become the defaults of the template's runs. So is --timings.\n"
		"--allow, --secret and the network's caps hold for the build alone.\n",
	.options = OPTIONS(OPTION_SETUP, OPTION_START, OPTION_READY, OPTION_TIMEOUT,
			   OPTION_TIMINGS),
	.settings = SETTINGS_IMAGE | SETTINGS_SIZE | SETTINGS_DEFAULTS | SETTINGS_RULES |
		    SETTINGS_SECRETS | SETTINGS_CAPS,
	.operands_min = 1,
	.operands_max = 1,
	.needs_kvm = true,
	.run = build,
};
