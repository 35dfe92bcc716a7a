/* wick serve */
#include "service/serve.h"

#include "cli/service/commands.h"

#define DEFAULT_DRAIN_S 30
#define DEFAULT_IDLE_S 300

static const char help[] =
	"Usage: wick serve [OPTION]...\n"
	"Serve sandboxes to E2B's SDKs. It prints the variables that point them here.\n"
	"\n"
	"  --listen ADDRESS:PORT  (default " DEFAULT_LISTEN ")\n"
	"  --tls-cert FILE, --tls-key FILE\n" ALLOW_HOST_HELP
	"  --domain NAME[:PORT]   under which PORT-ID.NAME reaches a sandbox (default localhost)\n"
	"  --pool TEMPLATE=COUNT  keep so many sandboxes warm; repeatable. TENANT/NAME[:TAG]\n"
	"                         names a tenant's template, whose pool follows the tag\n"
	"  --offer-template NAME  let every tenant use this one of the store; repeatable\n"
	"  --offer-image PATTERN  let builds start from such images; repeatable\n"
	"  --allow RULE           the most that a sandbox may reach (default: nothing); "
	"repeatable\n"
	"  --idle S               hibernate a sandbox that long unused (default 300; 0: never)\n"
	"  --drain S              wait so long for requests after SIGTERM (default 30)\n"
	"  --max-memory MIB       of all running sandboxes, with those of 'wick run'\n"
	"                         (default: nine tenths of the host's)\n"
	"  --node NAME            be a node of the fleet in $WICK_BUCKET, behind 'wick gateway'\n"
	"  --cpus N, --memory MIB, --disk MIB\n"
	"                         the size of the built-in templates\n"
	"  --cpu-baseline NAME    x86-64-v3 or x86-64-v4 for each new sandbox, so that it can "
	"move\n"
	"                         between unlike nodes\n" EMULATE_HELP "\n"
	"--io-rate, --iops, --max-processes, --audit-bytes and the network's caps are as for\n"
	"'wick run', and hold for each new sandbox. $WICK_API_KEY is a key of the tenant "
	"'default'.\n";

struct http_server *server_from_options(const struct options *options)
{
	static struct http_server server; /* its threads outlive a failed start */

	server = (struct http_server){
		.listen = options->text[OPTION_LISTEN] ?: DEFAULT_LISTEN,
		.domain = options->text[OPTION_DOMAIN],
		.certificate = options->text[OPTION_TLS_CERT],
		.private_key = options->text[OPTION_TLS_KEY],
		.allowed_hosts = options->lists[OPTION_ALLOW_HOST],
		.drain_s = options_number(options, OPTION_DRAIN, DEFAULT_DRAIN_S),
	};
	return &server;
}

static int serve(const struct options *options, struct err *e)
{
	const struct service_settings settings = {
		.pools = options->lists[OPTION_POOL],
		.templates = options->lists[OPTION_OFFER_TEMPLATE],
		.images = options->lists[OPTION_OFFER_IMAGE],
		.size = options->spec.size,
		.limits = options->spec.limits,
		.network = options->spec.network,
		.idle_s = options_number(options, OPTION_IDLE, DEFAULT_IDLE_S),
		.memory_mib = options_number(options, OPTION_MAX_MEMORY, 0),
	};
	struct http_server *server = server_from_options(options);

	if (server->domain &&
	    server->domain[strspn(server->domain, "abcdefghijklmnopqrstuvwxyz0123456789.-:")])
		return fail(
			e,
			"--domain '%s' is invalid; give a name in lower case, and perhaps a port",
			server->domain);
	return service_run(&settings, server, options->text[OPTION_NODE], e);
}

const struct subcommand serve_command = {
	.name = "serve",
	.help = help,
	.options = OPTIONS(OPTION_LISTEN, OPTION_TLS_CERT, OPTION_TLS_KEY, OPTION_DOMAIN,
			   OPTION_POOL, OPTION_OFFER_TEMPLATE, OPTION_OFFER_IMAGE, OPTION_IDLE,
			   OPTION_DRAIN, OPTION_MAX_MEMORY, OPTION_EMULATE, OPTION_NODE,
			   OPTION_ALLOW_HOST),
	.settings = SETTINGS_RULES | SETTINGS_LIMITS | SETTINGS_SIZE | SETTINGS_CAPS,
	.needs_kvm = true,
	.run = serve,
};
