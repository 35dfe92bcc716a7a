#include "api/options.h"

#include <limits.h>

#include "base/flags.h"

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

static int check(const struct options *options, struct err *e)
{
	if (options->api_fd >= 0 && options->api_sock)
		return fail(e, "--api-fd and --api-sock exclude each other; give one");
	if (options->no_api && !options->config_file)
		return fail(e, "--no-api leaves no way to start a microVM; add --config-file");
	return options->id ? flags_check_id(options->id, e) : 0;
}

static int read_flags(struct options *o, char **argv, struct err *e)
{
	bool show_level = false, show_origin = false, has_fd = false, has_mmds_size = false;
	uint64_t fd = 0;
	struct flag flags[] = {
		{ "--api-sock", .value = &o->api_sock },
		{ "--api-fd", .number = &fd, .max = INT_MAX, .is_set = &has_fd },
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
		{ "--mmds-size-limit", .number = &o->mmds_size_max, .max = GiB,
		  .is_set = &has_mmds_size },
		{ "--end-report", .value = &o->end_report },
		{ "--ignore-termination", .is_set = &o->ignores_termination },
		{ "--boot-timer", .is_set = &o->boot_timer },
		{ "--http-api-max-payload-size", .number = &o->body_max, .max = GiB },
		{ "--no-seccomp", .is_set = &o->no_seccomp },
		{ "--start-time-us", .number = &o->start_time_us, .max = UINT64_MAX,
		  .is_set = &o->has_start_time },
		{ "--start-time-cpu-us", .number = &o->start_time_cpu_us, .max = UINT64_MAX,
		  .is_set = &o->has_start_cpu_time },
		{ "--parent-cpu-time-us", .number = &o->parent_cpu_time_us, .max = UINT64_MAX },
		{ "--snapshot-version", .is_set = &o->snapshot_version },
		{ "--describe-snapshot", .value = &o->describe_snapshot },
		{ "--seccomp-filter", .is_unsupported = true },
		{ "--enable-pci", .is_unsupported = true },
		{ 0 },
	};

	if (!flags_parse(flags, argv, NULL, e))
		return -1;
	o->api_fd = has_fd ? (int)fd : -1;
	o->mmds_size_max = has_mmds_size ? o->mmds_size_max : o->body_max;
	o->logger.show_level = show_level ? MAYBE_TRUE : MAYBE_ABSENT;
	o->logger.show_log_origin = show_origin ? MAYBE_TRUE : MAYBE_ABSENT;
	return 0;
}

int options_parse(struct options *options, char **argv, struct err *e)
{
	*options = (struct options){
		.help = flags_contain(argv, "--help") || flags_contain(argv, "-h"),
		.version = flags_contain(argv, "--version"),
		.body_max = BODY_MAX_DEFAULT,
	};
	if (options->help || options->version)
		return 0;
	if (read_flags(options, argv, e) < 0 || check(options, e) < 0)
		return -1;
	options->api_sock = options->api_sock ?: "/run/firecracker.socket";
	options->id = options->id ?: "anonymous-instance";
	return 0;
}
