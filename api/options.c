#include "api/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define ID_MAX 64
#define BODY_MAX_DEFAULT 51200

const char options_help[] =
	"Usage: wick-vmm [OPTION]...\n"
	"       wick-vmm --merge [--first-is-merged] OUTPUT STATE MEMORY [STATE MEMORY]...\n"
	"Run one microVM, driven through Firecracker's HTTP API on a Unix socket; or merge\n"
	"a snapshot and its diffs, oldest first, into one memory file.\n"
	"\n"
	"  --api-sock PATH     socket to create (default /run/firecracker.socket)\n"
	"  --api-fd N          serve on an inherited socket instead; if it is a connected one,\n"
	"                      the monitor ends when its peer closes it\n"
	"  --config-file PATH  configure the microVM from this file, and start it\n"
	"  --no-api            with --config-file: serve no API\n"
	"  --id ID             name in GET / and the log (default anonymous-instance)\n"
	"  --log-path PATH     log here, and not on standard output\n"
	"  --level LEVEL       Off, Error, Warn, Info (the default), Debug or Trace\n"
	"  --module PREFIX     log only from source files whose path begins with this\n"
	"  --show-level        put the level in each log line\n"
	"  --show-log-origin   put the source file and line in each log line\n"
	"  --end-report PATH   write why the process ended to this file, as JSON\n"
	"  --boot-timer        log the boot time when the guest signals it\n"
	"  --http-api-max-payload-size BYTES\n"
	"                      largest request body (default 51200)\n"
	"  --no-seccomp        run without system call filters\n"
	"  --version           print the version\n"
	"  --help              print this text\n";

/* Firecracker's, which are refused by name. */
static const char *const unsupported[] = {
	"--metadata",	"--mmds-size-limit",  "--metrics-path",	     "--seccomp-filter",
	"--enable-pci", "--snapshot-version", "--describe-snapshot",
};

struct flag {
	const char *name;
	const char **value;
	bool *is_set;
};

static int take_flag(const struct flag *flag, char **argv, int *at, struct err *e)
{
	if (flag->value ? *flag->value != NULL : *flag->is_set)
		return fail(e, "%s is given twice; give it once", flag->name);
	if (!flag->value) {
		*flag->is_set = true;
		return 0;
	}
	*flag->value = argv[++*at];
	if (!*flag->value || strncmp(*flag->value, "--", 2) == 0)
		return fail(e, "%s has no value; put one after it", flag->name);
	return 0;
}

static int refuse(const char *argument, struct err *e)
{
	for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++) {
		if (strcmp(argument, unsupported[i]) == 0)
			return fail(e, "Wick does not support %s; leave it out", argument);
	}
	return fail(e, "unknown argument '%s'; see --help", argument);
}

static int parse_flags(const struct flag *flags, int argc, char **argv, struct err *e)
{
	for (int at = 1; at < argc && strcmp(argv[at], "--") != 0; at++) {
		const struct flag *flag = flags;

		while (flag->name && strcmp(flag->name, argv[at]) != 0)
			flag++;
		if (!flag->name)
			return refuse(argv[at], e);
		if (take_flag(flag, argv, &at, e) < 0)
			return -1;
	}
	return 0;
}

static bool has_argument(int argc, char **argv, const char *name)
{
	for (int at = 1; at < argc && strcmp(argv[at], "--") != 0; at++) {
		if (strcmp(argv[at], name) == 0)
			return true;
	}
	return false;
}

static bool is_instance_id(const char *id)
{
	size_t len = 0;

	while (isalnum((unsigned char)id[len]) || id[len] == '-')
		len++;
	return !id[len] && len >= 1 && len <= ID_MAX;
}

static int parse_number(const char *flag, const char *text, uint64_t max, uint64_t *out,
			struct err *e)
{
	if (text && !parse_u64(text, strlen(text), max, out))
		return fail(e, "%s '%s' is invalid; give a number up to %" PRIu64, flag, text, max);
	return 0;
}

static int check(const struct options *options, struct err *e)
{
	if (options->api_fd >= 0 && options->api_sock)
		return fail(e, "--api-fd and --api-sock exclude each other; give one");
	if (options->no_api && !options->config_file)
		return fail(e, "--no-api leaves no way to start a microVM; add --config-file");
	if (options->id && !is_instance_id(options->id))
		return fail(e, "--id '%s' is invalid; use 1 to %d letters, digits and '-'",
			    options->id, ID_MAX);
	return 0;
}

int options_parse(struct options *options, int argc, char **argv, struct err *e)
{
	const char *api_fd = NULL, *body_max = NULL, *jailer_times[3] = { NULL };
	bool show_level = false, show_origin = false;
	const struct flag flags[] = {
		{ "--api-sock", .value = &options->api_sock },
		{ "--api-fd", .value = &api_fd },
		{ "--config-file", .value = &options->config_file },
		{ "--no-api", .is_set = &options->no_api },
		{ "--id", .value = &options->id },
		{ "--log-path", .value = (const char **)&options->logger.log_path },
		{ "--level", .value = (const char **)&options->logger.level },
		{ "--module", .value = (const char **)&options->logger.module },
		{ "--show-level", .is_set = &show_level },
		{ "--show-log-origin", .is_set = &show_origin },
		{ "--end-report", .value = &options->end_report },
		{ "--boot-timer", .is_set = &options->boot_timer },
		{ "--http-api-max-payload-size", .value = &body_max },
		{ "--no-seccomp", .is_set = &options->no_seccomp },
		/* Firecracker's jailer always passes these. They are only for metrics. */
		{ "--start-time-us", .value = &jailer_times[0] },
		{ "--start-time-cpu-us", .value = &jailer_times[1] },
		{ "--parent-cpu-time-us", .value = &jailer_times[2] },
		{ 0 },
	};
	uint64_t fd = 0;

	*options = (struct options){
		.help = has_argument(argc, argv, "--help") || has_argument(argc, argv, "-h"),
		.version = has_argument(argc, argv, "--version"),
		.body_max = BODY_MAX_DEFAULT,
	};
	if (options->help || options->version)
		return 0;
	if (parse_flags(flags, argc, argv, e) < 0 ||
	    parse_number("--api-fd", api_fd, INT_MAX, &fd, e) < 0 ||
	    parse_number("--http-api-max-payload-size", body_max, GiB, &options->body_max, e) < 0)
		return -1;
	options->api_fd = api_fd ? (int)fd : -1;
	if (check(options, e) < 0)
		return -1;
	options->logger.show_level = show_level ? MAYBE_TRUE : MAYBE_ABSENT;
	options->logger.show_log_origin = show_origin ? MAYBE_TRUE : MAYBE_ABSENT;
	options->api_sock = options->api_sock ?: "/run/firecracker.socket";
	options->id = options->id ?: "anonymous-instance";
	return 0;
}
