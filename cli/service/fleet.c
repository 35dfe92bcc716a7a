/* wick gateway, wick template push and wick sweep */
#include "cli/print.h"
#include "cli/service/commands.h"
#include "service/fleet/bucket_sweep.h"
#include "service/fleet/gateway/gateway.h"
#include "service/fleet/template_store.h"

static int serve_fleet(const struct options *options, struct err *e)
{
	return gateway_run(server_from_options(options), e);
}

const struct subcommand gateway_command = {
	.name = "gateway",
	.help = "Usage: wick gateway [OPTION]...\n"
		"Serve the API of 'wick serve' for a whole fleet. Any number can run.\n"
		"\n"
		"  --listen ADDRESS:PORT  (default " DEFAULT_LISTEN ")\n"
		"  --tls-cert FILE, --tls-key FILE\n" ALLOW_HOST_HELP
		"  --drain S              wait so long for requests after SIGTERM (default 30)\n"
		"\n" FLEET_HELP "It finds the nodes through $NOMAD_ADDR.\n",
	.options = OPTIONS(OPTION_LISTEN, OPTION_TLS_CERT, OPTION_TLS_KEY, OPTION_ALLOW_HOST,
			   OPTION_DRAIN),
	.run = serve_fleet,
};

static int push_templates(const struct options *options, struct err *e)
{
	for (char **name = options->operands; *name; name++) {
		if (base_check_exists(BASE_TEMPLATE, *name, e) < 0)
			return -1;
	}
	if (fleet_open(false, e) < 0)
		return -1;
	for (char **name = options->operands; *name; name++) {
		if (template_store_push(*name, e) < 0)
			return -1;
	}
	return 0;
}

const struct subcommand template_push_command = {
	.name = "template push",
	.help = "Usage: wick template push NAME...\n"
		"Put templates of the store in a fleet's bucket. A node that offers one of that "
		"name\n"
		"fetches it when it next starts.\n"
		"\n" FLEET_HELP,
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = push_templates,
};

static int sweep(const struct options *options, struct err *e)
{
	if (fleet_open(false, e) < 0)
		return -1;

	json_t *counts = sweep_bucket(options->text[OPTION_ALL], e);
	if (!counts)
		return -1;
	return print_json(counts);
}

const struct subcommand sweep_command = {
	.name = "sweep",
	.help = "Usage: wick sweep [--all]\n"
		"Remove from a fleet's bucket what nothing needs, and print how much that was.\n"
		"\n"
		"  -a, --all  also what is from today or yesterday; only while no node runs\n"
		"\n" FLEET_HELP,
	.options = OPTIONS(OPTION_ALL),
	.run = sweep,
};
