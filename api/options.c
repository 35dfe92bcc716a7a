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
	"       wick-vmm --merge-layers OUTPUT LAYER...\n"
	"Run one microVM, driven through Firecracker's HTTP API on a Unix socket; or merge\n"
	"a snapshot and its diffs, oldest first, into one memory file; or merge disk layers,\n"
	"lowest first, into an empty file.\n"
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
	"  --metrics-path PATH write the metrics here\n"
	"  --metadata PATH     fill the metadata service from this JSON file\n"
	"  --mmds-size-limit BYTES\n"
	"                      most metadata (default: as the largest request body)\n"
	"  --end-report PATH   write why the process ended to this file, as JSON\n"
	"  --ignore-termination\n"
	"                      ignore SIGTERM, SIGINT and SIGHUP, for an owner that saves first\n"
	"  --boot-timer        log the boot time when the guest signals it\n"
	"  --http-api-max-payload-size BYTES\n"
	"                      largest request body (default 51200)\n"
	"  --no-seccomp        run without system call filters\n"
	"  --start-time-us N, --start-time-cpu-us N, --parent-cpu-time-us N\n"
	"                      set by a jailer, for the start-up metrics\n"
	"  --snapshot-version  print the format version of the state files that it writes\n"
	"  --describe-snapshot PATH\n"
	"                      print the format version of this state file\n"
	"  --version           print the version\n"
	"  --help              print this text\n";

/* Firecracker's, which are refused by name. */
static const char *const unsupported[] = { "--seccomp-filter", "--enable-pci" };

struct flag {
	const char *name;
	const char **value;
	uint64_t *number, max;
	bool *is_set;
	bool is_seen;
};

static int take_flag(struct flag *flag, char **argv, int *at, struct err *e)
{
	if (flag->is_seen)
		return fail(e, "%s is given twice; give it once", flag->name);
	flag->is_seen = true;
	if (flag->is_set)
		*flag->is_set = true;
	if (!flag->value && !flag->number)
		return 0;

	const char *text = argv[++*at];
	if (!text || strncmp(text, "--", 2) == 0)
		return fail(e, "%s has no value; put one after it", flag->name);
	if (flag->value)
		*flag->value = text;
	else if (!parse_u64(text, strlen(text), flag->max, flag->number))
		return fail(e, "%s '%s' is invalid; give a number up to %" PRIu64, flag->name, text,
			    flag->max);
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

static int parse_flags(struct flag *flags, int argc, char **argv, struct err *e)
{
	for (int at = 1; at < argc && strcmp(argv[at], "--") != 0; at++) {
		struct flag *flag = flags;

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

static int read_flags(struct options *o, int argc, char **argv, struct err *e)
{
	bool show_level = false, show_origin = false, has_fd = false, has_mmds_size = false;
	uint64_t fd = 0;
	struct flag flags[] = {
		{ "--api-sock", .value = &o->api_sock },
		{ "--api-fd", .number = &fd, INT_MAX, &has_fd },
		{ "--config-file", .value = &o->config_file },
		{ "--no-api", .is_set = &o->no_api },
		{ "--id", .value = &o->id },
		{ "--log-path", .value = (const char **)&o->logger.log_path },
		{ "--level", .value = (const char **)&o->logger.level },
		{ "--module", .value = (const char **)&o->logger.module },
		{ "--show-level", .is_set = &show_level },
		{ "--show-log-origin", .is_set = &show_origin },
		{ "--metrics-path", .value = &o->metrics_path },
		{ "--metadata", .value = &o->metadata },
		{ "--mmds-size-limit", .number = &o->mmds_size_max, GiB, &has_mmds_size },
		{ "--end-report", .value = &o->end_report },
		{ "--ignore-termination", .is_set = &o->ignores_termination },
		{ "--boot-timer", .is_set = &o->boot_timer },
		{ "--http-api-max-payload-size", .number = &o->body_max, GiB },
		{ "--no-seccomp", .is_set = &o->no_seccomp },
		{ "--start-time-us", .number = &o->start_time_us, UINT64_MAX, &o->has_start_time },
		{ "--start-time-cpu-us", .number = &o->start_time_cpu_us, UINT64_MAX,
		  &o->has_start_cpu_time },
		{ "--parent-cpu-time-us", .number = &o->parent_cpu_time_us, UINT64_MAX },
		{ "--snapshot-version", .is_set = &o->snapshot_version },
		{ "--describe-snapshot", .value = &o->describe_snapshot },
		{ 0 },
	};

	if (parse_flags(flags, argc, argv, e) < 0)
		return -1;
	o->api_fd = has_fd ? (int)fd : -1;
	o->mmds_size_max = has_mmds_size ? o->mmds_size_max : o->body_max;
	o->logger.show_level = show_level ? MAYBE_TRUE : MAYBE_ABSENT;
	o->logger.show_log_origin = show_origin ? MAYBE_TRUE : MAYBE_ABSENT;
	return 0;
}

int options_parse(struct options *options, int argc, char **argv, struct err *e)
{
	*options = (struct options){
		.help = has_argument(argc, argv, "--help") || has_argument(argc, argv, "-h"),
		.version = has_argument(argc, argv, "--version"),
		.body_max = BODY_MAX_DEFAULT,
	};
	if (options->help || options->version)
		return 0;
	if (read_flags(options, argc, argv, e) < 0 || check(options, e) < 0)
		return -1;
	options->api_sock = options->api_sock ?: "/run/firecracker.socket";
	options->id = options->id ?: "anonymous-instance";
	return 0;
}
