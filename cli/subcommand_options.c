#include "cli/subcommand_options.h"

#include <getopt.h>
#include <string.h>

#define FIRST_VALUE 256 /* of getopt_long(), past those of the letters */
#define HELP_COLUMN 25

static const struct setting own_options[OPTION_COUNT] = {
	[OPTION_ADD] = { "add", SETTING_LIST },
	[OPTION_ALL] = { "all", SETTING_SWITCH, 'a' },
	[OPTION_ALLOW_HOST] = { "allow-host", SETTING_LIST },
	[OPTION_AS_WORKSPACE] = { "as-workspace", SETTING_SWITCH },
	[OPTION_BOOT] = { "boot", SETTING_SWITCH },
	[OPTION_DETACH] = { "detach", SETTING_SWITCH, 'd' },
	[OPTION_DOMAIN] = { "domain", SETTING_TEXT },
	[OPTION_DRAIN] = { "drain", SETTING_COUNT, .max = UINT32_MAX },
	[OPTION_EMULATE] = { "emulate", SETTING_SWITCH },
	[OPTION_ENTRYPOINT] = { "entrypoint", SETTING_TEXT },
	[OPTION_EVENT] = { "event", SETTING_LIST },
	[OPTION_EXCLUDE] = { "exclude", SETTING_LIST },
	[OPTION_FOLLOW] = { "follow", SETTING_SWITCH, 'f' },
	[OPTION_FORCE] = { "force", SETTING_SWITCH },
	[OPTION_HELP] = { "help", SETTING_SWITCH, 'h' },
	[OPTION_IDLE] = { "idle", SETTING_COUNT, .max = UINT32_MAX },
	[OPTION_INCLUDE] = { "include", SETTING_LIST },
	[OPTION_INTERACTIVE] = { "interactive", SETTING_SWITCH, 'i' },
	[OPTION_JSON] = { "json", SETTING_SWITCH },
	[OPTION_LIST] = { "list", SETTING_SWITCH },
	[OPTION_LISTEN] = { "listen", SETTING_TEXT },
	[OPTION_MAX_MEMORY] = { "max-memory", SETTING_COUNT, .max = UINT32_MAX },
	[OPTION_MAX_OUTPUT] = { "max-output", SETTING_COUNT, .max = INT64_MAX },
	[OPTION_MAX_RUN_TIME] = { "max-run-time", SETTING_COUNT, .max = UINT32_MAX },
	[OPTION_MAX_SANDBOXES] = { "max-sandboxes", SETTING_COUNT, .max = UINT32_MAX },
	[OPTION_MAX_SIZE] = { "max-size", SETTING_COUNT, .min = 1, .max = SANDBOX_MIB_MAX / 2 },
	[OPTION_MAX_STORAGE] = { "max-storage", SETTING_COUNT, .max = UINT32_MAX },
	[OPTION_NODE] = { "node", SETTING_TEXT },
	[OPTION_OFFER_IMAGE] = { "offer-image", SETTING_LIST },
	[OPTION_OFFER_TEMPLATE] = { "offer-template", SETTING_LIST },
	[OPTION_OUT] = { "out", SETTING_TEXT },
	[OPTION_POOL] = { "pool", SETTING_PAIRS },
	[OPTION_READY] = { "ready", SETTING_TEXT },
	[OPTION_REDO] = { "redo", SETTING_SWITCH },
	[OPTION_REMOVE] = { "remove", SETTING_LIST },
	[OPTION_RESULT] = { "result", SETTING_TEXT },
	[OPTION_REVIEW] = { "review", SETTING_SWITCH },
	[OPTION_SELF_TEST] = { "self-test", SETTING_SWITCH },
	[OPTION_SETUP] = { "setup", SETTING_LIST },
	[OPTION_SINCE] = { "since", SETTING_TEXT },
	[OPTION_SIZE] = { "size", SETTING_BYTES, .min = 1, .max = INT64_MAX },
	[OPTION_START] = { "start", SETTING_TEXT },
	[OPTION_STAT] = { "stat", SETTING_SWITCH },
	[OPTION_TIMEOUT] = { "timeout", SETTING_TEXT },
	[OPTION_TIMINGS] = { "timings", SETTING_SWITCH },
	[OPTION_TLS_CERT] = { "tls-cert", SETTING_TEXT },
	[OPTION_TLS_KEY] = { "tls-key", SETTING_TEXT },
	[OPTION_TTY] = { "tty", SETTING_SWITCH, 't' },
	[OPTION_WORKSPACE] = { "workspace", SETTING_TEXT },
};

/* An option that the subcommand takes, and what has been given for it. */
struct flag {
	const struct setting *setting;
	enum option_id id; /* or 0, for a setting of the sandbox */
	char **values;
	size_t count;
};

static bool takes_operands(const struct flag *flag)
{
	return flag->id == OPTION_ADD || flag->id == OPTION_REMOVE;
}

static int parse_timeout(const char *text, double *seconds, struct err *e)
{
	char *end;

	*seconds = strtod(text, &end);
	if (end == text || *end || !(*seconds >= 0 && *seconds <= SANDBOX_SECONDS_MAX))
		return fail(e, "--timeout '%s' is invalid; give seconds, from 0 to %d", text,
			    SANDBOX_SECONDS_MAX);
	return 0;
}

/* A name alone takes the host's value, if there is one. */
static int add_variable(struct flag *flag, char *text, struct err *e)
{
	if (!*text || *text == '=')
		return fail(e, "--env '%s' has no name; give NAME=VALUE, or NAME", text);
	if (strchr(text, '='))
		flag->values[flag->count++] = text;
	else if (getenv(text))
		flag->values[flag->count++] = xasprintf("%s=%s", text, getenv(text));
	return 0;
}

/* @text is NULL for an option without a value. */
static int add_value(struct options *options, struct flag *flag, char *text, struct err *e)
{
	const struct setting *setting = flag->setting;
	const bool repeats = setting->kind == SETTING_LIST || setting->kind == SETTING_PAIRS;
	uint64_t number;

	if (flag->id)
		options->text[flag->id] = text ?: "";
	if (!text)
		return 0;
	if (!repeats && flag->count && strcmp(flag->values[0], text) != 0)
		return fail(e, "--%s is given twice, as '%.200s' and '%.200s'; give it once",
			    setting->flag, flag->values[0], text);
	if (strcmp(setting->flag, "env") == 0)
		return add_variable(flag, text, e);
	if (strcmp(setting->flag, "workdir") == 0 && *text != '/')
		return fail(e, "--workdir '%s' is relative; begin it with '/'", text);
	flag->values[flag->count++] = text;
	if (flag->id == OPTION_TIMEOUT)
		return parse_timeout(text, &options->timeout_s, e);
	if (flag->id == OPTION_MAX_OUTPUT && !parse_u64(text, strlen(text), setting->max, &number))
		return fail(e, "--max-output '%s' is invalid; give a number of bytes", text);
	if (!setting_is_number(setting))
		return 0;
	if (setting_parse_number(setting, text, &number, e) < 0)
		return -1;
	if (flag->id)
		options->numbers[flag->id] = number;
	else
		setting_set_number(setting, &options->spec, number);
	return 0;
}

/* The message leaves the values out, since a variable's may be a secret. */
static int check_keys(const struct flag *flag, struct err *e)
{
	json_auto_t *values = json_object();

	for (char **text = flag->values; *text; text++) {
		const size_t len = strcspn(*text, "=");
		const char *earlier = json_string_value(json_object_getn(values, *text, len));

		if (earlier && strcmp(earlier, *text) != 0)
			return fail(e, "--%s gives '%.*s' two values; give it one",
				    flag->setting->flag, (int)min_u64(len, 200), *text);
		json_object_setn_new_nocheck(values, *text, len, json_string_nocheck(*text));
	}
	return 0;
}

static int check_operands(const struct options *options, struct err *e)
{
	const struct subcommand *subcommand = options->subcommand;

	if (options->operand_count > subcommand->operands_max)
		return fail(e, "unknown argument '%s'; see 'wick %s --help'",
			    options->operands[subcommand->operands_max], subcommand->name);
	if (options->operand_count < subcommand->operands_min)
		return fail(e, "an argument is missing; see 'wick %s --help'", subcommand->name);
	return 0;
}

/* After --add or --remove, which is then @list, any operand but the first is a value of that. */
static void add_operand(struct options *options, struct flag *list, char *operand)
{
	if (list && options->operand_count)
		list->values[list->count++] = operand;
	else
		options->operands[options->operand_count++] = operand;
}

/* Adds the flag if it @is_taken, and returns the list for its values, which is empty otherwise. */
static char **add_flag(struct buffer *flags, struct flag flag, bool is_taken, int argc)
{
	static char *none[1];

	if (!is_taken)
		return none;
	flag.values = xzalloc(argc * sizeof(char *));
	buffer_append(flags, &flag, sizeof(flag));
	return flag.values;
}

static void list_flags(struct buffer *flags, struct options *options,
		       const struct subcommand *subcommand, int argc)
{
	for (enum option_id id = 1; id < OPTION_COUNT; id++)
		options->lists[id] =
			add_flag(flags, (struct flag){ .setting = &own_options[id], .id = id },
				 id == OPTION_HELP || subcommand_takes(subcommand, id), argc);
	for (const struct setting *setting = sandbox_settings; setting->flag; setting++) {
		char **values = add_flag(flags, (struct flag){ .setting = setting },
					 subcommand->settings & setting->group, argc);

		if (!setting_is_number(setting))
			setting_set_strings(setting, &options->spec, values);
	}
}

/* Returns the table for getopt_long(), in which an option's value gives its flag's index. */
static struct option *describe_flags(const struct flag *flags, size_t count, struct buffer *letters)
{
	struct option *table = xzalloc((count + 1) * sizeof(*table));

	for (size_t i = 0; i < count; i++) {
		const struct setting *setting = flags[i].setting;
		const bool has_value = setting->kind != SETTING_SWITCH;

		table[i] = (struct option){
			.name = setting->flag,
			.has_arg = takes_operands(&flags[i]) ? optional_argument : has_value,
			.val = setting->letter ?: FIRST_VALUE + (int)i,
		};
		if (setting->letter)
			buffer_printf(letters, "%c%s", setting->letter, has_value ? ":" : "");
	}
	buffer_append_u8(letters, '\0');
	return table;
}

static int read_argv(struct options *options, struct flag *flags, size_t count, int argc,
		     char **argv, struct err *e)
{
	scoped_buffer letters = { 0 };
	struct flag *list = NULL;

	buffer_printf(&letters, "%c:", options->subcommand->takes_command ? '+' : '-');

	scoped_heap struct option *table = describe_flags(flags, count, &letters);
	for (int at = optind, value;
	     (value = getopt_long(argc, argv, (char *)letters.bytes, table, NULL)) >= 0;
	     at = optind) {
		if (value == ':')
			return fail(e, "%s has no value; put one after it", argv[at]);
		if (value == '?')
			return fail(e, "unknown option '%s'; see 'wick %s --help'", argv[at],
				    options->subcommand->name);
		if (value == 1)
			add_operand(options, list, optarg);
		for (size_t i = 0; i < count; i++) {
			if (value == table[i].val && add_value(options, &flags[i], optarg, e) < 0)
				return -1;
			if (value == table[i].val && takes_operands(&flags[i]))
				list = &flags[i];
		}
	}
	while (optind < argc)
		add_operand(options, list, argv[optind++]);
	return 0;
}

int options_parse(struct options *options, const struct subcommand *subcommand, int argc,
		  char **argv, struct err *e)
{
	scoped_buffer all = { 0 };

	*options = (struct options){ .subcommand = subcommand,
				     .operands = xzalloc(argc * sizeof(char *)) };
	list_flags(&all, options, subcommand, argc);

	struct flag *flags = (struct flag *)all.bytes;
	const size_t count = all.len / sizeof(*flags);
	if (read_argv(options, flags, count, argc, argv, e) < 0)
		return -1;
	for (const struct flag *flag = flags; flag < flags + count; flag++) {
		if (flag->setting->kind == SETTING_PAIRS && check_keys(flag, e) < 0)
			return -1;
		if (flag->setting->kind == SETTING_TEXT && !flag->id)
			setting_set_strings(flag->setting, &options->spec, flag->values);
	}
	options->spec.mounts.excludes = options->lists[OPTION_EXCLUDE];
	options->spec.mounts.includes = options->lists[OPTION_INCLUDE];
	options->spec.mounts.user = options->spec.defaults.user;
	return options->text[OPTION_HELP] ? 0 : check_operands(options, e);
}

uint32_t options_number(const struct options *options, enum option_id id, uint32_t otherwise)
{
	return options->text[id] ? options->numbers[id] : otherwise;
}

struct command_spec options_command(const struct options *options, size_t first)
{
	return (struct command_spec){
		.argv = options->operands + first,
		.env = options->spec.defaults.env,
		.user = options->spec.defaults.user,
		.dir = options->spec.defaults.dir,
		.wants_terminal = options->text[OPTION_TTY] != NULL,
	};
}

int options_open_workspace(const struct options *options, enum workspace_use use,
			   struct workspace **workspace, struct err *e)
{
	const struct workspace_spec spec = {
		.dir = options->text[OPTION_WORKSPACE],
		.excludes = options->lists[OPTION_EXCLUDE],
		.includes = options->lists[OPTION_INCLUDE],
		.user = options->spec.defaults.user,
		.use = use,
		.needs_review = options->text[OPTION_REVIEW],
		.is_exported = options->text[OPTION_OUT],
	};

	if (!spec.dir && spec.needs_review)
		return fail(e, "--review is for a workspace; give --workspace too");
	if (!spec.dir && (*spec.excludes || *spec.includes) &&
	    !mounts_are_given(&options->spec.mounts))
		return fail(e, "--exclude and --include are for a workspace or a live folder; give "
			       "--workspace or -v too");
	if (!spec.dir)
		return 0;
	*workspace = workspace_open(&spec, e);
	return *workspace ? 0 : -1;
}

bool subcommand_takes(const struct subcommand *subcommand, enum option_id id)
{
	for (const enum option_id *taken = subcommand->options; taken && *taken; taken++) {
		if (*taken == id)
			return true;
	}
	return false;
}

static void print_setting(const struct setting *setting)
{
	int column = printf("  ");

	if (setting->letter)
		column += printf("-%c, ", setting->letter);
	column += printf("--%s %s", setting->flag, setting->value_name);
	if (column >= HELP_COLUMN)
		column = printf("\n") - 1;
	for (const char *line = setting->help; *line; line += *line == '\n', column = 0) {
		const int len = (int)strcspn(line, "\n");

		printf("%*s%.*s\n", HELP_COLUMN - column, "", len, line);
		line += len;
	}
}

void subcommand_print_help(const struct subcommand *subcommand)
{
	const char *rest = strchrnul(subcommand->help, *SETTINGS_HELP);

	printf("%.*s", (int)(rest - subcommand->help), subcommand->help);
	if (!*rest)
		return;
	for (const struct setting *setting = sandbox_settings; setting->flag; setting++) {
		if (subcommand->settings & setting->group)
			print_setting(setting);
	}
	printf("%s", rest + 1);
}
