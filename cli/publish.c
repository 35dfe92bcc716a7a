/* wick publish */
#include "cli/commands.h"
#include "cli/print.h"

static int publish(const struct options *options, struct err *e)
{
	char *const *wanted = options->operands + 1;
	char *const *unwanted = options->lists[OPTION_REMOVE];
	json_t *text;
	size_t i;

	if (options->text[OPTION_REMOVE] && *wanted)
		return fail(
			e, "'%.200s' comes before --remove; put it after, or publish it separately",
			*wanted);

	scoped_sandbox *sandbox = sandbox_open(options->operands[0], e);
	if (!sandbox)
		return -1;
	if (*wanted && sandbox_publish(sandbox, wanted, e) < 0)
		return -1;
	if (*unwanted && sandbox_unpublish(sandbox, unwanted, e) < 0)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(sandbox_network(sandbox));

	json_auto_t *network = sandbox_network(sandbox);
	json_array_foreach(json_object_get(network, "publish"), i, text)
		puts(json_string_value(text) ?: "");
	return 0;
}

const struct subcommand publish_command = {
	.name = "publish",
	.summary = "make a sandbox's port reachable from the host",
	.help = "Usage: wick publish [--json] SANDBOX [[[ADDRESS:]HOST_PORT:]GUEST_PORT]...\n"
		"       wick publish [--json] --remove SANDBOX HOST_PORT...\n"
		"Publish ports, and print all that are. ADDRESS is 127.0.0.1 unless it is given,\n"
		"and HOST_PORT 0 takes any free one.\n",
	.options = OPTIONS(OPTION_REMOVE, OPTION_JSON),
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = publish,
};
