/* wick allow */
#include "cli/commands.h"
#include "cli/print.h"

static int allow(const struct options *options, struct err *e)
{
	const bool edits = options->text[OPTION_ADD] || options->text[OPTION_REMOVE];
	char *const *unwanted = edits ? options->lists[OPTION_REMOVE] : NULL;
	struct network_spec spec = options->spec.network;
	json_auto_t *lost = NULL;

	if (edits && options->operands[1])
		return fail(e,
			    "'%.200s' is neither added nor removed; put it after --add or --remove",
			    options->operands[1]);
	spec.allow = edits ? options->lists[OPTION_ADD] : options->operands + 1;

	scoped_sandbox *sandbox = sandbox_open(options->operands[0], e);
	if (!sandbox || sandbox_change_rules(sandbox, &spec, unwanted, &lost, e) < 0)
		return -1;
	for (size_t i = 0; i < json_array_size(lost); i++)
		say("removed the rule '%s'", text_in(lost, i));
	if (json_array_size(lost) && !edits)
		say("to keep the rules that a sandbox has, use 'wick allow --add'");
	return options->text[OPTION_JSON] ? print_json(sandbox_network(sandbox)) : 0;
}

const struct subcommand allow_command = {
	.name = "allow",
	.summary = "change the rules for what a sandbox may reach",
	.help = "Usage: wick allow [OPTION]... SANDBOX [RULE]...\n"
		"       wick allow [OPTION]... SANDBOX [--add RULE...] [--remove RULE...]\n"
		"Replace a sandbox's rules, or change some, and close the connections that\n"
		"they no longer allow. It names the rules that are gone. With no rule a\n"
		"sandbox has no network. A cap that is not given stays as it is.\n"
		"\n"
		"A RULE is HOST[:PORTS], where HOST is a name, *.DOMAIN, an address, a CIDR range, "
		"'*'\n"
		"for the public internet, or npm, pypi or apt. After spaces it may have "
		"method=GET,HEAD,\n"
		"path=/a/*, rate=60/m, count=N, at=RANGE and inspect.\n"
		"\n"
		"  --add RULE...          add these, and keep the others\n"
		"  --remove RULE...       remove these; a HOST alone removes every rule for "
		"it\n" SETTINGS_HELP "  --json                 print the result\n",
	.options = OPTIONS(OPTION_ADD, OPTION_REMOVE, OPTION_JSON),
	.settings = SETTINGS_CAPS,
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = allow,
};
