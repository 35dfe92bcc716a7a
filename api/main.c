/* wick-vmm. The control thread serves the API, the disk thread the disks, and main the rest. */
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "api/config_file.h"
#include "api/exit_report.h"
#include "api/metrics_sink.h"
#include "api/options.h"
#include "api/signals.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/version.h"
#include "seccomp/install.h"
#include "vmm/disk_layer_merge.h"
#include "vmm/snapshot.h"

#define EXIT_BAD_LEVEL 152
#define EXIT_BAD_ARGUMENTS 153
#define FD_TABLE_SIZE 2048
#define IDLE_MS 1

#ifndef PR_SET_MEMORY_MERGE
#define PR_SET_MEMORY_MERGE 67 /* Linux 6.4 */
#endif

static struct api api;
static struct server server = { .answer = api_answer, .context = &api };
static pthread_barrier_t loops_are_filtered;

static _Noreturn void die(int exit_code, struct err *e)
{
	text_print_err("Error", e);
	exit_report_write("start-failed", exit_code, &api.vmm);
	_exit(exit_code);
}

static void filter_thread(const struct seccomp_filter *filter)
{
	struct err e;

	if (api.vmm.host.use_seccomp && seccomp_install(filter, &e) < 0)
		die(1, &e);
}

static _Noreturn void finish(const char *reason, int exit_code)
{
	console_restore();
	metrics_sink_flush_last();
	exit_report_write(reason, exit_code, &api.vmm);
	log_info("Wick is exiting. exit_code=%d", exit_code);
	_exit(exit_code);
}

static void abandon(const char *reason, const char *detail)
{
	log_error("The microVM has ended: %s", detail);
	finish(reason, 1);
}

/* Uses the first idle moment to make an empty VM. A client that is quick does not wait for it. */
static void serve_before_start(struct vmm *vmm)
{
	static bool has_idled;

	if (loop_turn(&vmm->host.control_loop, has_idled ? -1 : IDLE_MS) > 0 || has_idled)
		return;
	has_idled = true;
	if (!vmm->machine)
		machine_precreate(&vmm->host);
}

static void *control_thread(void *argument)
{
	const struct options *options = argument;
	struct vmm *vmm = &api.vmm;
	struct err e;

	thread_set_name("fc_api");
	if (options->config_file && config_file_start(&api, options->config_file, &e) < 0)
		die(1, &e);
	while (!vmm->must_exit && !server.is_orphaned && !vmm_has_started(vmm))
		serve_before_start(vmm);
	/* After the reply, so that nobody waits for it; before anything that the guest causes. */
	filter_thread(&seccomp_control);
	while (!vmm->must_exit && !server.is_orphaned)
		loop_turn(&vmm->host.control_loop, -1);
	if (vmm_has_started(vmm))
		machine_before_exit(vmm->machine);
	finish(vmm->end_reason ?: "api-closed", vmm->exit_code);
}

static void *disk_thread(void *unused)
{
	thread_set_name("wick_disk");
	filter_thread(&seccomp_disk);
	pthread_barrier_wait(&loops_are_filtered);
	loop_run(&api.vmm.host.disk_loop);
}

/*
 * Makes room for all of vsock's connections. Growing the table waits for an RCU grace period once
 * there are threads, so that is done now too.
 */
static void grow_fd_table(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return;

	const rlim_t size = min_u64(limit.rlim_max, FD_TABLE_SIZE);
	if (limit.rlim_cur < size)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ size, limit.rlim_max });

	int last = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, size - 1);
	fd_drop(&last);
}

static void record_start_up(const struct options *options)
{
	const uint64_t us = monotonic_ns() / 1000, cpu_us = process_cpu_ns() / 1000;

	if (options->has_start_time)
		metrics.api_server.process_startup_time_us.value =
			us - min_u64(us, options->start_time_us);
	if (options->has_start_cpu_time)
		metrics.api_server.process_startup_time_cpu_us.value =
			cpu_us - min_u64(cpu_us, options->start_time_cpu_us) +
			options->parent_cpu_time_us;
}

static int set_up(const struct options *options, struct err *e)
{
	const struct metrics_config sink = { .metrics_path = (char *)options->metrics_path };
	size_t seed;

	if (fd_reserve_stdio() < 0)
		return fail_errno(e, "open /dev/null");
	if (options->end_report && exit_report_open(options->end_report, e) < 0)
		return wrap(e, "end report");
	if (getrandom(&seed, sizeof(seed), 0) < 0)
		return fail_errno(e, "seed the JSON parser");
	json_object_seed(seed | 1);
	mallopt(M_ARENA_MAX, 1); /* a further arena costs a mapping and a look at /sys */
	prctl(PR_SET_MEMORY_MERGE, 0UL, 0UL, 0UL, 0UL); /* merged pages would leak between guests */
	grow_fd_table();
	signals_install(&api.vmm, options->ignores_termination);

	const struct console console = console_open();
	log_init(console.output_fd, options->id);
	if (logger_apply(&options->logger, NULL, e) < 0)
		return wrap(e, "logger");
	api.instance_id = options->id;
	if (vmm_init(&api.vmm, console, !options->no_seccomp, e) < 0)
		return -1;
	api.vmm.host.has_boot_timer = options->boot_timer;
	api.vmm.host.abandon = abandon;
	api.vmm.mmds.size_max = options->mmds_size_max;
	if (sink.metrics_path && metrics_sink_open(&sink, options->id, &api.vmm, NULL, e) < 0)
		return wrap(e, "metrics");
	if (options->metadata && config_file_load_metadata(&api.vmm, options->metadata, e) < 0)
		return -1;
	record_start_up(options);
	server.body_max = options->body_max;
	if (options->no_api)
		return 0;

	int fd = options->api_fd >= 0 ? options->api_fd : unix_listen(options->api_sock, e);
	if (fd < 0)
		return wrap(e, "API socket");
	return server_start(&server, &api.vmm.host.control_loop, fd, e);
}

static int merge_snapshots(int count, char **paths)
{
	const bool first_is_merged = count && strcmp(paths[0], "--first-is-merged") == 0;
	struct err e;

	count -= first_is_merged;
	paths += first_is_merged;
	if (count && strcmp(paths[0], "--first-is-merged") == 0) {
		(void)fail(&e, "--first-is-merged is given twice; give it once");
		die(EXIT_BAD_ARGUMENTS, &e);
	}
	if (count < 3 || count % 2 == 0) {
		(void)fail(&e, "--merge lacks a file; give OUTPUT, then STATE and MEMORY for each "
			       "snapshot");
		die(EXIT_BAD_ARGUMENTS, &e);
	}
	if (snapshot_merge(paths[0], paths + 1, count - 1, first_is_merged, &e) < 0) {
		(void)wrap(&e, "merge snapshots");
		die(1, &e);
	}
	return 0;
}

/* Here "fd:N" is the inherited descriptor N. */
static int merge_layers(int count, char **refs)
{
	struct passed_fds inherited = { 0 };
	struct err e;

	for (; inherited.count < PASSED_FDS_MAX; inherited.count++) {
		const int fd = (int)inherited.count;

		inherited.fds[fd] = fcntl(fd, F_GETFD) < 0 ? -1 : fd;
	}
	if (disk_layers_merge(refs[0], refs + 1, count ? count - 1 : 0, &inherited, &e) < 0) {
		(void)wrap(&e, "merge layers");
		die(1, &e);
	}
	return 0;
}

/* In Firecracker's form, which has three numbers. */
static int print_snapshot_version(const char *path)
{
	uint32_t version = STATE_VERSION;
	struct err e;

	if (path && snapshot_describe(path, &version, &e) < 0)
		die(1, &e);
	return printf("v%u.0.0\n", version) < 0;
}

int main(int argc, char **argv)
{
	struct loop *io_loop = &api.vmm.host.io_loop;
	struct options options;
	enum log_level level;
	pthread_t control, disk;
	struct err e;

	if (argc > 1 && strcmp(argv[1], "--merge") == 0)
		return merge_snapshots(argc - 2, argv + 2);
	if (argc > 1 && strcmp(argv[1], "--merge-layers") == 0)
		return merge_layers(argc - 2, argv + 2);
	if (options_parse(&options, argv, &e) < 0)
		die(EXIT_BAD_ARGUMENTS, &e);
	if (options.help)
		return fputs(options_help, stdout) < 0;
	if (options.version)
		return puts("Wick v" FIRECRACKER_API_LEVEL " (release " WICK_VERSION ")") < 0;
	if (options.snapshot_version || options.describe_snapshot)
		return print_snapshot_version(options.describe_snapshot);
	if (set_up(&options, &e) < 0)
		die(log_parse_level(options.logger.level ?: "Info", &level) ? 1 : EXIT_BAD_LEVEL,
		    &e);

	/* Every thread inherits this, and its own filter only narrows it. */
	filter_thread(&seccomp_setup);
	/* No guest can run without this lock, so none runs before these threads are filtered. */
	loop_lock(io_loop);
	pthread_barrier_init(&loops_are_filtered, NULL, 2);
	if (thread_start(&control, control_thread, &options, &e) < 0 ||
	    thread_start(&disk, disk_thread, NULL, &e) < 0)
		die(1, &e);
	filter_thread(&seccomp_io);
	pthread_barrier_wait(&loops_are_filtered);
	loop_unlock(io_loop);
	loop_run(io_loop);
}
