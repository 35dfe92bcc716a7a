/* wick allow, and wick publish */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/print.h"

static int print_network(const struct sandbox *sandbox)
{
	return print_json(json_incref(json_object_get(sandbox->record.json, "network")));
}

static int allow(const struct options *options, struct err *e)
{
	struct network_spec spec = options->network;
	scoped_sandbox sandbox = SANDBOX_INIT;

	spec.allow = options->operands + 1;
	if (sandbox_open(&sandbox, options->operands[0], e) < 0 ||
	    sandbox_allow(&sandbox, &spec, e) < 0)
		return -1;
	return options->text[OPTION_JSON] ? print_network(&sandbox) : 0;
}

static int publish(const struct options *options, struct err *e)
{
	const bool removes = options->text[OPTION_REMOVE];
	scoped_sandbox sandbox = SANDBOX_INIT;
	json_t *text;
	size_t i;

	if (sandbox_open(&sandbox, options->operands[0], e) < 0 ||
	    (options->operands[1] && (removes ? sandbox_unpublish : sandbox_publish)(
					     &sandbox, options->operands + 1, e) < 0))
		return -1;
	if (options->text[OPTION_JSON])
		return print_network(&sandbox);
	json_array_foreach(sandbox_published(&sandbox), i, text)
		puts(json_string_value(text) ?: "");
	return 0;
}

const struct subcommand allow_command = {
	.name = "allow",
	.summary = "replace the rules for what a sandbox may reach",
	.help = "Usage: wick allow [OPTION]... SANDBOX [RULE]...\n"
		"Replace a sandbox's rules, and close the connections that they no longer allow.\n"
		"With no rule it has no network. A cap that is not given stays as it is.\n"
		"\n" RULE_HELP "\n" CAP_HELP "  --json                 print the result\n",
	.options = CAP_OPTIONS | BIT(OPTION_JSON),
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = allow,
};

const struct subcommand publish_command = {
	.name = "publish",
	.summary = "make a sandbox's port reachable from the host",
	.help = "Usage: wick publish [--json] SANDBOX [[[ADDRESS:]HOST_PORT:]GUEST_PORT]...\n"
		"       wick publish [--json] --remove SANDBOX HOST_PORT...\n"
		"Publish ports, and print all that are. ADDRESS is 127.0.0.1 unless it is given,\n"
		"and HOST_PORT 0 takes any free one.\n",
	.options = BIT(OPTION_REMOVE) | BIT(OPTION_JSON),
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = publish,
};
