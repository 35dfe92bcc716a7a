/* The times to start a monitor, to boot and to restore. */
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "bench/rows.h"

#define PHASES_LINE "Phases in microseconds:"

/* Lets the monitor finish starting, so that none of that falls into the measured span. */
static void launch_and_settle(struct monitor *monitor, const struct program *program)
{
	launch(monitor, program);
	call(monitor, "GET", "/", NULL);
	settle();
}

static double stop_after(struct monitor *monitor, double ms)
{
	stop_monitor(monitor);
	return ms;
}

double time_first_reply(const struct program *program, const struct row *row)
{
	const uint64_t began = span_begin();
	struct monitor monitor;

	launch(&monitor, program);
	call(&monitor, "GET", "/", NULL);
	return stop_after(&monitor, ms_since(began));
}

double time_cold_boot(const struct program *program, const struct row *row)
{
	struct monitor monitor;

	launch_and_settle(&monitor, program);
	configure(&monitor, row->guest);

	const uint64_t began = span_begin();
	start(&monitor);
	return stop_after(&monitor, ms_between(began, await_init(&monitor)));
}

static void prepare(struct monitor *monitor, const struct row *row)
{
	const bool prefaults = row->flags & PREFAULTS;

	call(monitor, "PUT", "/snapshot/prepare",
	     json_pack("{ss ss* ss*}", "snapshot_path", "state", "mem_file_path",
		       prefaults ? "memory" : NULL, "working_set_path",
		       prefaults ? "working-set" : NULL));
}

static json_t *request_for(const struct program *program, const struct row *row)
{
	const bool prefaults = program->is_wick && (row->flags & PREFAULTS);
	json_t *request = load_request(prefaults && !(row->flags & PREPARED));

	if (row->flags & PREPARED)
		json_object_del(request, "snapshot_path");
	if (prefaults && (row->flags & PREPARED))
		json_object_del(request, "mem_backend");
	return request;
}

/* Returns when the request was sent. */
static uint64_t launch_and_load(struct monitor *monitor, const struct program *program,
				const struct row *row)
{
	json_t *request = request_for(program, row);

	launch_and_settle(monitor, program);
	if (row->flags & PREPARED) {
		prepare(monitor, row);
		settle();
	}

	const uint64_t began = span_begin();
	call(monitor, "PUT", "/snapshot/load", request);
	return began;
}

double time_load(const struct program *program, const struct row *row)
{
	struct monitor monitor;
	const uint64_t began = launch_and_load(&monitor, program, row);

	return stop_after(&monitor, ms_since(began));
}

double time_guest_byte(const struct program *program, const struct row *row)
{
	struct monitor monitor;
	const uint64_t began = launch_and_load(&monitor, program, row);

	return stop_after(&monitor, ms_between(began, await_init(&monitor)));
}

double time_prepare(const struct program *program, const struct row *row)
{
	struct monitor monitor;

	launch_and_settle(&monitor, program);

	const uint64_t began = span_begin();
	prepare(&monitor, row);
	return stop_after(&monitor, ms_since(began));
}

double time_start_to_echo(const struct program *program, const struct row *row)
{
	const uint64_t began = span_begin();
	struct monitor monitor;

	launch(&monitor, program);
	call(&monitor, "PUT", "/snapshot/load", request_for(program, row));
	return stop_after(&monitor, ms_between(began, run_echo(VSOCK_SOCKET)));
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

/* Makes a jail's root afresh, with links to what the monitor needs, and returns its path. */
static char *populate_jail(const struct program *program)
{
	static const char *const files[] = { "state", "memory", "working-set", "guest/base.ext4",
					     /* for a peer that is not static */
					     "lib64/ld-linux-x86-64.so.2", "lib/libc.so.6",
					     "lib/libgcc_s.so.1" };
	char *root = xasprintf("jails/%s/a/root", program->monitor);

	nftw("jails", remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		scoped_heap char *path = xasprintf("%s/%s", root, files[i]);
		scoped_heap char *dir = xasprintf("%.*s", (int)(strrchr(path, '/') - path), path);

		if (chmod(files[i], 0755) == 0 &&
		    (make_dirs(dir, 0755) < 0 || link(files[i], path) < 0))
			err(1, "link %s", path);
	}
	settle();
	return root;
}

static void launch_jailed(struct monitor *monitor, const struct program *program, const char *root)
{
	launch_as(monitor,
		  (char *[]){ (char *)program->jailer, "--id", "a", "--exec-file",
			      (char *)program->monitor, "--uid", "1", "--gid", "1",
			      "--chroot-base-dir", "jails", "--", "--api-sock", API_SOCKET, NULL },
		  root);
}

double time_jail_to_echo(const struct program *program, const struct row *row)
{
	scoped_heap char *root = populate_jail(program),
			 *vsock = xasprintf("%s/" VSOCK_SOCKET, root);
	uint64_t began = row->flags & PREPARED ? 0 : span_begin();
	struct monitor monitor;

	launch_jailed(&monitor, program, root);
	if (row->flags & PREPARED) {
		prepare(&monitor, row);
		settle();
		began = span_begin();
	}
	call(&monitor, "PUT", "/snapshot/load", request_for(program, row));
	return stop_after(&monitor, ms_between(began, run_echo(vsock)));
}

double time_shell(const struct program *program, const struct row *row)
{
	scoped_heap char *root = populate_jail(program);
	const uint64_t began = span_begin();
	struct monitor monitor;

	launch_jailed(&monitor, program, root);
	prepare(&monitor, row);
	return stop_after(&monitor, ms_since(began));
}

static json_int_t count_faults(pid_t pid)
{
	scoped_heap char *path = xasprintf("/proc/%d/stat", pid);
	scoped_buffer text = { 0 };

	if (file_read_at(AT_FDCWD, path, 4 * KiB, &text) < 0)
		err(1, "read %s", path);

	const char *field = strrchr((char *)text.bytes, ')');
	for (int i = 0; i < 8; i++)
		field = strchr(field + 1, ' ');
	return strtoll(field, NULL, 10);
}

/* The monitor logs them as " name=number". */
static json_t *read_phases(const struct monitor *monitor)
{
	char log[4096] = "";
	json_t *phases = json_object();
	char *rest = read(monitor->output_fd, log, sizeof(log) - 1) > 0 ? strstr(log, PHASES_LINE) :
									  NULL;

	if (!rest)
		errx(1, "the monitor did not log its phases");
	rest[strcspn(rest, "\n")] = '\0';
	for (char *word; (word = strsep(&rest, " "));) {
		char *value = strchr(word, '=');

		if (value)
			json_object_setn_new(phases, word, value - word,
					     json_integer(strtol(value + 1, NULL, 10)));
	}
	return phases;
}

static json_t *break_down(const struct program *wick, bool prefaults)
{
	struct monitor monitor;

	launch(&monitor, wick);
	call(&monitor, "PUT", "/logger", json_pack("{ss}", "level", "Debug"));
	settle();

	const json_int_t before = count_faults(monitor.pid);
	call(&monitor, "PUT", "/snapshot/load", load_request(prefaults));

	const json_int_t loaded = count_faults(monitor.pid);
	const uint64_t began = monotonic_ns(), ended = run_echo(VSOCK_SOCKET);
	json_t *phases = read_phases(&monitor);
	json_object_set_new(phases, "then_to_output",
			    json_integer((json_int_t)(ended - began) / 1000));

	json_t *json = json_pack("{so sI sI}", "microseconds", phases, "faults_in_load",
				 loaded - before, "faults_after",
				 count_faults(monitor.pid) - loaded);
	stop_monitor(&monitor);
	return json;
}

json_t *break_down_restore(const struct program *wick)
{
	json_t *all = json_object(), *one;
	const char *name;

	take_snapshot(wick, (struct guest){ .memory_mib = 128, .init = INIT_AGENT });
	json_object_set_new(all, "lazy", break_down(wick, false));
	json_object_set_new(all, "with_working_set", break_down(wick, true));
	json_object_foreach(all, name, one) {
		printf("\nOne restore, %s: ", name);
		json_dumpf(one, stdout, 0);
		printf("\n");
	}
	return all;
}
