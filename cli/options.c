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
	[OPTION_ADD] = { .name = "add", .is_list = true, .takes_operands = true },
	[OPTION_ALL] = { .name = "all", .has_value = false, .letter = 'a' },
	[OPTION_ALLOW] = { .name = "allow", .has_value = true, .is_list = true },
	[OPTION_ALLOW_HOST] = { .name = "allow-host", .has_value = true, .is_list = true },
	[OPTION_AS_WORKSPACE] = { .name = "as-workspace" },
	[OPTION_AUDIT_BYTES] = { .name = "audit-bytes", .has_value = true },
	[OPTION_BOOT] = { .name = "boot" },
	[OPTION_CPUS] = { .name = "cpus", .has_value = true },
	[OPTION_DETACH] = { .name = "detach", .has_value = false, .letter = 'd' },
	[OPTION_DISK] = { .name = "disk", .has_value = true },
	[OPTION_DOMAIN] = { .name = "domain", .has_value = true },
	[OPTION_DRAIN] = { .name = "drain", .has_value = true, .is_number = true },
	[OPTION_EMULATE] = { .name = "emulate" },
	[OPTION_ENTRYPOINT] = { .name = "entrypoint", .has_value = true },
	[OPTION_ENV] = { .name = "env",
			 .has_value = true,
			 .letter = 'e',
			 .is_list = true,
			 .has_keys = true },
	[OPTION_EVENT] = { .name = "event", .has_value = true, .is_list = true },
	[OPTION_EXCLUDE] = { .name = "exclude", .has_value = true, .is_list = true },
	[OPTION_FOLLOW] = { .name = "follow", .has_value = false, .letter = 'f' },
	[OPTION_FORCE] = { .name = "force" },
	[OPTION_HELP] = { .name = "help", .has_value = false, .letter = 'h' },
	[OPTION_IDLE] = { .name = "idle", .has_value = true, .is_number = true },
	[OPTION_IMAGE] = { .name = "image", .has_value = true },
	[OPTION_INCLUDE] = { .name = "include", .has_value = true, .is_list = true },
	[OPTION_INTERACTIVE] = { .name = "interactive", .has_value = false, .letter = 'i' },
	[OPTION_IOPS] = { .name = "iops", .has_value = true },
	[OPTION_IO_RATE] = { .name = "io-rate", .has_value = true },
	[OPTION_JSON] = { .name = "json" },
	[OPTION_LABEL] = { .name = "label", .has_value = true, .is_list = true, .has_keys = true },
	[OPTION_LIFETIME] = { .name = "lifetime", .has_value = true },
	[OPTION_LIST] = { .name = "list" },
	[OPTION_LISTEN] = { .name = "listen", .has_value = true },
	[OPTION_MAX_CONNECTIONS] = { .name = "max-connections", .has_value = true },
	[OPTION_MAX_MEMORY] = { .name = "max-memory", .has_value = true, .is_number = true },
	[OPTION_MAX_OUTPUT] = { .name = "max-output", .has_value = true },
	[OPTION_MAX_PROCESSES] = { .name = "max-processes", .has_value = true },
	[OPTION_MAX_RUN_TIME] = { .name = "max-run-time", .has_value = true, .is_number = true },
	[OPTION_MAX_SANDBOXES] = { .name = "max-sandboxes", .has_value = true, .is_number = true },
	[OPTION_MAX_SIZE] = { .name = "max-size", .has_value = true },
	[OPTION_MAX_STORAGE] = { .name = "max-storage", .has_value = true, .is_number = true },
	[OPTION_MAX_TRAFFIC] = { .name = "max-traffic", .has_value = true },
	[OPTION_MEMORY] = { .name = "memory", .has_value = true },
	[OPTION_NAME] = { .name = "name", .has_value = true },
	[OPTION_NET_RATE] = { .name = "net-rate", .has_value = true },
	[OPTION_NODE] = { .name = "node", .has_value = true },
	[OPTION_OFFER_IMAGE] = { .name = "offer-image", .has_value = true, .is_list = true },
	[OPTION_OFFER_TEMPLATE] = { .name = "offer-template", .has_value = true, .is_list = true },
	[OPTION_OUT] = { .name = "out", .has_value = true },
	[OPTION_POOL] = { .name = "pool", .has_value = true, .is_list = true, .has_keys = true },
	[OPTION_PUBLISH] = { .name = "publish", .has_value = true, .letter = 'p', .is_list = true },
	[OPTION_READY] = { .name = "ready", .has_value = true },
	[OPTION_REDO] = { .name = "redo" },
	[OPTION_REMOVE] = { .name = "remove", .is_list = true, .takes_operands = true },
	[OPTION_RESULT] = { .name = "result", .has_value = true },
	[OPTION_REVIEW] = { .name = "review" },
	[OPTION_SECRET] = { .name = "secret", .has_value = true, .is_list = true },
	[OPTION_SETUP] = { .name = "setup", .has_value = true, .is_list = true },
	[OPTION_SINCE] = { .name = "since", .has_value = true },
	[OPTION_START] = { .name = "start", .has_value = true },
	[OPTION_STAT] = { .name = "stat" },
	[OPTION_TEMPLATE] = { .name = "template", .has_value = true },
	[OPTION_TIMEOUT] = { .name = "timeout", .has_value = true },
	[OPTION_TIMINGS] = { .name = "timings" },
	[OPTION_TLS_CERT] = { .name = "tls-cert", .has_value = true },
	[OPTION_TLS_KEY] = { .name = "tls-key", .has_value = true },
	[OPTION_TTY] = { .name = "tty", .has_value = false, .letter = 't' },
	[OPTION_USER] = { .name = "user", .has_value = true, .letter = 'u' },
	[OPTION_WORKDIR] = { .name = "workdir", .has_value = true, .letter = 'w' },
	[OPTION_WORKSPACE] = { .name = "workspace", .has_value = true },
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
