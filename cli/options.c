#include "cli/options.h"

#include <ctype.h>
#include <getopt.h>
#include <string.h>

#include "sandbox/audit/writer.h"

#define FIRST_VALUE 256 /* of getopt_long(), past those of the letters */

static const struct {
	const char *name;
	bool has_value;
	char letter;
	bool is_list, is_number;
	bool has_keys;	     /* a list of KEY=VALUE, in which a key has one value */
	bool takes_operands; /* a list of the operands that follow it, but for the first of all */
} known[OPTION_COUNT] = {
	[OPTION_ADD] = { "add", .is_list = true, .takes_operands = true },
	[OPTION_ALL] = { "all", false, 'a' },
	[OPTION_ALLOW] = { "allow", true, .is_list = true },
	[OPTION_ALLOW_HOST] = { "allow-host", true, .is_list = true },
	[OPTION_AS_WORKSPACE] = { "as-workspace" },
	[OPTION_AUDIT_BYTES] = { "audit-bytes", true },
	[OPTION_BOOT] = { "boot" },
	[OPTION_CPUS] = { "cpus", true },
	[OPTION_DETACH] = { "detach", false, 'd' },
	[OPTION_DISK] = { "disk", true },
	[OPTION_DOMAIN] = { "domain", true },
	[OPTION_DRAIN] = { "drain", true, .is_number = true },
	[OPTION_EMULATE] = { "emulate" },
	[OPTION_ENTRYPOINT] = { "entrypoint", true },
	[OPTION_ENV] = { "env", true, 'e', .is_list = true, .has_keys = true },
	[OPTION_EVENT] = { "event", true, .is_list = true },
	[OPTION_EXCLUDE] = { "exclude", true, .is_list = true },
	[OPTION_FOLLOW] = { "follow", false, 'f' },
	[OPTION_FORCE] = { "force" },
	[OPTION_HELP] = { "help", false, 'h' },
	[OPTION_IDLE] = { "idle", true, .is_number = true },
	[OPTION_IMAGE] = { "image", true },
	[OPTION_INCLUDE] = { "include", true, .is_list = true },
	[OPTION_INTERACTIVE] = { "interactive", false, 'i' },
	[OPTION_IOPS] = { "iops", true },
	[OPTION_IO_RATE] = { "io-rate", true },
	[OPTION_JSON] = { "json" },
	[OPTION_LABEL] = { "label", true, .is_list = true, .has_keys = true },
	[OPTION_LIFETIME] = { "lifetime", true },
	[OPTION_LIST] = { "list" },
	[OPTION_LISTEN] = { "listen", true },
	[OPTION_MAX_CONNECTIONS] = { "max-connections", true },
	[OPTION_MAX_MEMORY] = { "max-memory", true, .is_number = true },
	[OPTION_MAX_OUTPUT] = { "max-output", true },
	[OPTION_MAX_PROCESSES] = { "max-processes", true },
	[OPTION_MAX_RUN_TIME] = { "max-run-time", true, .is_number = true },
	[OPTION_MAX_SANDBOXES] = { "max-sandboxes", true, .is_number = true },
	[OPTION_MAX_SIZE] = { "max-size", true },
	[OPTION_MAX_STORAGE] = { "max-storage", true, .is_number = true },
	[OPTION_MAX_TRAFFIC] = { "max-traffic", true },
	[OPTION_MEMORY] = { "memory", true },
	[OPTION_NAME] = { "name", true },
	[OPTION_NET_RATE] = { "net-rate", true },
	[OPTION_NODE] = { "node", true },
	[OPTION_OFFER_IMAGE] = { "offer-image", true, .is_list = true },
	[OPTION_OFFER_TEMPLATE] = { "offer-template", true, .is_list = true },
	[OPTION_OUT] = { "out", true },
	[OPTION_POOL] = { "pool", true, .is_list = true, .has_keys = true },
	[OPTION_PUBLISH] = { "publish", true, 'p', .is_list = true },
	[OPTION_READY] = { "ready", true },
	[OPTION_REDO] = { "redo" },
	[OPTION_REMOVE] = { "remove", .is_list = true, .takes_operands = true },
	[OPTION_RESULT] = { "result", true },
	[OPTION_REVIEW] = { "review" },
	[OPTION_SECRET] = { "secret", true, .is_list = true },
	[OPTION_SETUP] = { "setup", true, .is_list = true },
	[OPTION_SINCE] = { "since", true },
	[OPTION_START] = { "start", true },
	[OPTION_STAT] = { "stat" },
	[OPTION_TEMPLATE] = { "template", true },
	[OPTION_TIMEOUT] = { "timeout", true },
	[OPTION_TIMINGS] = { "timings" },
	[OPTION_TLS_CERT] = { "tls-cert", true },
	[OPTION_TLS_KEY] = { "tls-key", true },
	[OPTION_TTY] = { "tty", false, 't' },
	[OPTION_USER] = { "user", true, 'u' },
	[OPTION_WORKDIR] = { "workdir", true, 'w' },
	[OPTION_WORKSPACE] = { "workspace", true },
};

static int parse_count(enum option_id id, uint32_t min, uint32_t max, uint32_t *out, struct err *e)
{
	uint64_t value;

	if (!parse_u64(optarg, strlen(optarg), max, &value) || value < min)
		return fail(e, "--%s '%s' is invalid; give a whole number from %u to %u",
			    known[id].name, optarg, min, max);
	*out = value;
	return 0;
}

static int parse_timeout(double *out, struct err *e)
{
	char *end;

	*out = strtod(optarg, &end);
	if (end == optarg || *end || !(*out >= 0 && *out <= SANDBOX_SECONDS_MAX))
		return fail(e, "--timeout '%s' is invalid; give seconds, from 0 to %d", optarg,
			    SANDBOX_SECONDS_MAX);
	return 0;
}

static int parse_bytes(enum option_id id, uint64_t *out, struct err *e)
{
	static const char units[] = "KMGT";
	const size_t len = strspn(optarg, "0123456789");
	const char *unit = optarg[len] && !optarg[len + 1] ?
				   strchr(units, toupper((unsigned char)optarg[len])) :
				   NULL;
	const int shift = unit ? 10 * (int)(unit - units + 1) : 0;

	if ((optarg[len] && !unit) || !parse_u64(optarg, len, INT64_MAX >> shift, out) || !*out)
		return fail(e,
			    "--%s '%s' is invalid; give a number of bytes from 1, perhaps with K, "
			    "M, G or T",
			    known[id].name, optarg);
	*out <<= shift;
	return 0;
}

/* A name alone takes the host's value, if there is one. */
static int parse_variable(char ***end, struct err *e)
{
	if (!*optarg || *optarg == '=')
		return fail(e, "--env '%s' has no name; give NAME=VALUE, or NAME", optarg);
	if (strchr(optarg, '='))
		*(*end)++ = optarg;
	else if (getenv(optarg))
		*(*end)++ = xasprintf("%s=%s", optarg, getenv(optarg));
	return 0;
}

/* @end is where the option's list ends so far. */
static int take(struct options *options, enum option_id id, char ***end, struct err *e)
{
	const char *earlier = options->text[id];

	if (earlier && known[id].has_value && !known[id].is_list && strcmp(earlier, optarg) != 0)
		return fail(e, "--%s is given twice, as '%.200s' and '%.200s'; give it once",
			    known[id].name, earlier, optarg);
	options->text[id] = known[id].has_value ? optarg : "";
	switch (id) {
	case OPTION_CPUS:
		return parse_count(id, 1, SANDBOX_CPUS_MAX, &options->size.cpus, e);
	case OPTION_MEMORY:
		return parse_count(id, SANDBOX_MEMORY_MIB_MIN, SANDBOX_MIB_MAX,
				   &options->size.memory_mib, e);
	case OPTION_DISK:
		return parse_count(id, 1, SANDBOX_MIB_MAX, &options->size.disk_mib, e);
	case OPTION_MAX_SIZE:
		return parse_count(id, 1, SANDBOX_MIB_MAX / 2, &options->max_size_mib, e);
	case OPTION_IO_RATE:
		return parse_count(id, 0, SANDBOX_MIB_MAX, &options->limits.io_mib_per_s, e);
	case OPTION_IOPS:
		return parse_count(id, 0, UINT32_MAX, &options->limits.iops, e);
	case OPTION_MAX_PROCESSES:
		return parse_count(id, 1, SANDBOX_PROCESSES_MAX, &options->limits.processes, e);
	case OPTION_LIFETIME:
		return parse_count(id, 0, SANDBOX_SECONDS_MAX, &options->limits.lifetime_s, e);
	case OPTION_AUDIT_BYTES:
		return parse_count(id, 0, AUDIT_BYTES_MAX, &options->limits.audit_bytes, e);
	case OPTION_MAX_OUTPUT:
		return parse_u64(optarg, strlen(optarg), INT64_MAX, &options->output_max) ?
			       0 :
			       fail(e, "--max-output '%s' is invalid; give a number of bytes",
				    optarg);
	case OPTION_MAX_CONNECTIONS:
		return parse_count(id, 1, SANDBOX_CONNECTIONS_MAX,
				   &options->network.max_connections, e);
	case OPTION_NET_RATE:
		return parse_bytes(id, &options->network.bytes_per_s, e);
	case OPTION_MAX_TRAFFIC:
		return parse_bytes(id, &options->network.max_traffic, e);
	case OPTION_TIMEOUT:
		return parse_timeout(&options->timeout_s, e);
	case OPTION_ENV:
		return parse_variable(end, e);
	case OPTION_WORKDIR:
		return *optarg == '/' ?
			       0 :
			       fail(e, "--workdir '%s' is relative; begin it with '/'", optarg);
	default:
		if (known[id].is_number)
			return parse_count(id, 0, UINT32_MAX, &options->numbers[id], e);
		if (known[id].is_list && optarg)
			*(*end)++ = optarg;
		return 0;
	}
}

static int value_of(enum option_id id)
{
	return known[id].letter ?: FIRST_VALUE + (int)id;
}

static void make_tables(const struct subcommand *subcommand, struct option *words,
			struct buffer *letters)
{
	buffer_printf(letters, "%c:", subcommand->takes_command ? '+' : '-');
	for (enum option_id id = 0; id < OPTION_COUNT; id++) {
		if (id != OPTION_HELP && !(subcommand->options & TAKES(id)))
			continue;
		*words++ = (struct option){
			.name = known[id].name,
			.has_arg = known[id].takes_operands ? optional_argument :
							      known[id].has_value,
			.val = value_of(id),
		};
		if (known[id].letter)
			buffer_printf(letters, "%c%s", known[id].letter,
				      known[id].has_value ? ":" : "");
	}
	buffer_append_u8(letters, '\0');
}

static int check_operands(const struct options *options, const struct subcommand *subcommand,
			  struct err *e)
{
	if (options->operand_count > subcommand->operands_max)
		return fail(e, "unknown argument '%s'; see 'wick %s --help'",
			    options->operands[subcommand->operands_max], subcommand->name);
	if (options->operand_count < subcommand->operands_min)
		return fail(e, "an argument is missing; see 'wick %s --help'", subcommand->name);
	return 0;
}

/* The message leaves the values out, since a variable's may be a secret. */
static int check_keys(const struct options *options, enum option_id id, struct err *e)
{
	json_auto_t *values = json_object();

	for (char **text = options->lists[id]; *text; text++) {
		const size_t len = strcspn(*text, "=");
		const char *earlier = json_string_value(json_object_getn(values, *text, len));

		if (earlier && strcmp(earlier, *text) != 0)
			return fail(e, "--%s gives '%.*s' two values; give it one", known[id].name,
				    (int)min_u64(len, 200), *text);
		json_object_setn_new_nocheck(values, *text, len, json_string_nocheck(*text));
	}
	return 0;
}

/* @taker is the end of the list that takes operands by now, or NULL. */
static void add_operand(struct options *options, char ***taker, char *operand)
{
	if (taker && options->operand_count)
		*(*taker)++ = operand;
	else
		options->operands[options->operand_count++] = operand;
}

int options_parse(struct options *options, const struct subcommand *subcommand, int argc,
		  char **argv, struct err *e)
{
	struct option words[OPTION_COUNT + 1] = { 0 };
	scoped_buffer letters = { 0 };
	char **ends[OPTION_COUNT], ***taker = NULL;

	*options = (struct options){ .operands = xzalloc(argc * sizeof(char *)) };
	for (enum option_id id = 0; id < OPTION_COUNT; id++)
		ends[id] = options->lists[id] =
			xzalloc((known[id].is_list ? argc : 1) * sizeof(char *));
	options->network.allow = options->lists[OPTION_ALLOW];
	options->network.secrets = options->lists[OPTION_SECRET];
	options->network.publish = options->lists[OPTION_PUBLISH];
	make_tables(subcommand, words, &letters);
	for (int at = optind, value;
	     (value = getopt_long(argc, argv, (char *)letters.bytes, words, NULL)) >= 0;
	     at = optind) {
		if (value == ':')
			return fail(e, "%s has no value; put one after it", argv[at]);
		if (value == '?')
			return fail(e, "unknown option '%s'; see 'wick %s --help'", argv[at],
				    subcommand->name);
		if (value == 1)
			add_operand(options, taker, optarg);
		for (enum option_id id = 0; id < OPTION_COUNT; id++) {
			if (value != value_of(id))
				continue;
			if (take(options, id, &ends[id], e) < 0)
				return -1;
			if (known[id].takes_operands)
				taker = &ends[id];
		}
	}
	while (optind < argc)
		add_operand(options, taker, argv[optind++]);
	for (enum option_id id = 0; id < OPTION_COUNT; id++) {
		if (known[id].has_keys && check_keys(options, id, e) < 0)
			return -1;
	}
	return options->text[OPTION_HELP] ? 0 : check_operands(options, subcommand, e);
}

uint32_t options_number(const struct options *options, enum option_id id, uint32_t otherwise)
{
	return options->text[id] ? options->numbers[id] : otherwise;
}

struct command_spec options_command(const struct options *options, size_t first)
{
	return (struct command_spec){
		.argv = options->operands + first,
		.env = options->lists[OPTION_ENV],
		.user = options->text[OPTION_USER],
		.dir = options->text[OPTION_WORKDIR],
		.wants_terminal = options->text[OPTION_TTY] != NULL,
	};
}

struct sandbox_spec options_sandbox(const struct options *options)
{
	return (struct sandbox_spec){
		.name = options->text[OPTION_NAME],
		.image = options->text[OPTION_IMAGE],
		.template = options->text[OPTION_TEMPLATE],
		.size = options->size,
		.limits = options->limits,
		.network = options->network,
		.labels = options->lists[OPTION_LABEL],
	};
}
