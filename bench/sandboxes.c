/* The times of the wick command, and of libwick's pools and forks. */
#include <err.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/file.h"
#include "bench/rows.h"
#include "libwick/wick.h"

#define DIRTY                                                                                      \
	((char *[]){ "sh", "-c", "dd if=/dev/zero of=/dev/shm/a bs=1M count=16 conv=notrunc 2>&1", \
		     NULL })

static struct wick_error error;

static struct wick *library(void)
{
	const struct wick_options options = { .size = sizeof(options), .programs = "." };
	static struct wick *wick;

	if (!wick)
		wick = wick_open(&options, &error);
	if (!wick)
		errx(1, "%s", error.message);
	return wick;
}

static struct wick_result finish(struct wick_job *job)
{
	struct wick_result result = { .size = sizeof(result) };

	if (wick_wait(job, &result, &error) < 0 || result.exit_status)
		errx(1, "a job failed with %d: %s", result.exit_status, error.message);
	return result;
}

static double time_first_output(char *const *arguments)
{
	const uint64_t began = span_begin();
	struct monitor wick;

	spawn(&wick, arguments);

	const uint64_t ended = await_any_output(wick.output_fd);
	if (child_wait(wick.pid) != 0)
		errx(1, "wick run failed");
	wick.pid = 0;
	stop_monitor(&wick);
	return ms_between(began, ended);
}

double time_wick_run(const struct program *program, const struct row *row)
{
	return time_first_output(
		(char *[]){ "wick", "run", "--memory", "128", "--", "echo", "hello", NULL });
}

double time_mounted_run(const struct program *program, const struct row *row)
{
	if (mkdir("project", 0755) < 0 && errno != EEXIST)
		err(1, "create a folder to mount");
	return time_first_output((char *[]){ "wick", "run", "--memory", "128", "-v",
					     "./project:/mnt", "--", "echo", "hello", NULL });
}

static double claim(bool until_output)
{
	const struct wick_spec spec = { .size = sizeof(spec), .memory_mib = 128 };
	const struct wick_command echo = { .size = sizeof(echo),
					   .arguments = (const char *[]){ "echo", "hello", NULL } };
	struct wick_pool *pool = wick_pool_open(library(), &spec, 1, &error);
	int output[2];

	if (!pool || pipe2(output, O_CLOEXEC) < 0)
		errx(1, "%s", error.message);
	await_ready(wick_pool_fd(pool));
	settle();

	const uint64_t began = span_begin();
	struct wick_sandbox *sandbox = wick_pool_claim(pool, -1, &error);
	uint64_t ended = until_output ? 0 : span_end();
	if (!sandbox)
		errx(1, "%s", error.message);
	if (until_output) {
		struct wick_job *job = wick_exec(sandbox, &echo, (int[]){ -1, output[1], -1 });

		ended = await_any_output(output[0]);
		finish(job);
	}
	await_ready(wick_pool_fd(pool));
	wick_sandbox_close(sandbox);
	wick_pool_close(pool);
	close(output[0]);
	close(output[1]);
	settle();
	return ms_between(began, ended);
}

double time_claim(const struct program *program, const struct row *row)
{
	return claim(false);
}

double time_claim_to_echo(const struct program *program, const struct row *row)
{
	return claim(true);
}

/* The monitor times it, from before it stops the vCPUs until it has released them. */
static double read_pause(const char *id)
{
	scoped_buffer line = { 0 };
	struct monitor audit;

	spawn(&audit, (char *[]){ "wick", "audit", "--event=save", (char *)id, NULL });
	if (file_read(audit.output_fd, MiB, &line) < 0)
		err(1, "read the audit trail");
	monitor_stop(&audit);

	json_auto_t *entry = json_loads((char *)line.bytes, 0, NULL);
	if (!entry)
		errx(1, "the audit trail lacks the fork");
	return (double)json_integer_value(json_object_get(entry, "paused_us")) / 1000;
}

static double fork_sandbox(const struct row *row, bool gives_pause)
{
	const struct wick_spec spec = { .size = sizeof(spec), .memory_mib = row->guest.memory_mib };
	const struct wick_command dirty = { .size = sizeof(dirty),
					    .arguments = (const char *const *)DIRTY };
	struct wick_sandbox *original = finish(wick_create(library(), &spec)).sandbox;

	finish(wick_exec(original, &dirty, NULL));
	settle();

	const uint64_t began = span_begin();
	struct wick_sandbox *copy = finish(wick_fork(original, NULL)).sandbox;
	const double whole_ms = ms_since(began);
	const double ms = gives_pause ? read_pause(wick_sandbox_id(original)) : whole_ms;

	wick_sandbox_close(copy);
	wick_sandbox_close(original);
	settle();
	return ms;
}

static void save_diff(struct monitor *monitor)
{
	set_state(monitor, "Paused");
	call(monitor, "PUT", "/snapshot/create",
	     json_pack("{ss ss ss}", "snapshot_type", "Diff", "snapshot_path", "diff.state",
		       "mem_file_path", "diff.memory"));
	set_state(monitor, "Resumed");
}

/* The peer has no fork. Its nearest is a diff snapshot. */
static double time_peers_diff(const struct program *program, const struct row *row)
{
	struct guest guest = row->guest;
	struct monitor monitor;

	guest.tracks_dirty_pages = true;
	launch(&monitor, program);
	configure(&monitor, guest);
	start(&monitor);
	run_echo(VSOCK_SOCKET);
	save_diff(&monitor);
	unlink("diff.memory");
	run_in_guest(VSOCK_SOCKET, DIRTY, NULL);
	settle();

	const uint64_t began = span_begin();
	save_diff(&monitor);

	const double ms = ms_since(began);
	unlink("diff.memory");
	stop_monitor(&monitor);
	return ms;
}

double time_fork_pause(const struct program *program, const struct row *row)
{
	return program->is_wick ? fork_sandbox(row, true) : time_peers_diff(program, row);
}

double time_fork(const struct program *program, const struct row *row)
{
	return fork_sandbox(row, false);
}
