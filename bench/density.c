/* What a monitor costs in memory, and whether many slow the next. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>

#include "base/fd.h"
#include "base/file.h"
#include "bench/rows.h"

#define CLONES 256
#define IDLE_US 1000000
#define WATCH_US 20000
#define STARTS 5

static char *read_text(const char *path)
{
	struct buffer text = { 0 };

	if (file_read_at(AT_FDCWD, path, 16 * MiB, &text) < 0)
		err(1, "read %s", path);
	return (char *)text.bytes;
}

static double number_after(const char *text, const char *key)
{
	return strtod(strstr(text, key) + strlen(key), NULL);
}

/* Its anonymous pages, in every mapping but that of guest RAM, after a command has run. */
double measure_private_memory(const struct program *program, const struct row *row)
{
	struct monitor monitor;
	double kib = 0;

	launch(&monitor, program);
	call(&monitor, "PUT", "/snapshot/load", load_request(false));
	run_echo(VSOCK_SOCKET);
	settle();

	scoped_heap char *path = xasprintf("/proc/%d/smaps", monitor.pid), *maps = read_text(path);
	for (const char *at = maps; (at = strstr(at, "\nSize:")); at++) {
		if (number_after(at, "Size:") != row->guest.memory_mib * 1024)
			kib += number_after(at, "\nAnonymous:");
	}
	stop_monitor(&monitor);
	return kib;
}

static double free_mib(void)
{
	scoped_heap char *text = read_text("/proc/meminfo");

	return number_after(text, "MemFree:") / 1024;
}

struct crowd {
	const struct program *program;
	struct monitor clones[CLONES];
	size_t count;
};

static void start_clone(struct monitor *clone, const struct program *program)
{
	launch(clone, program);
	call(clone, "PUT", "/snapshot/load", load_request(false));
	unlink(API_SOCKET);
	unlink(VSOCK_SOCKET);
}

static uint64_t cpu_us(const struct monitor *clone)
{
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(clone->pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
		errx(1, "a clone has ended");
	return from_timespec(used) / 1000;
}

/*
 * On the counted clock the emulator now and then leaves a guest spinning: see docs/development.md.
 * That one is no idle clone, so another takes its place.
 */
static void let_idle(struct crowd *crowd, unsigned us)
{
	uint64_t before[CLONES] = { 0 };

	for (unsigned waited = 0; waited < us; waited += WATCH_US) {
		for (size_t i = 0; i < crowd->count; i++)
			before[i] = cpu_us(&crowd->clones[i]);
		usleep(WATCH_US);
		for (size_t i = 0; is_counted && i < crowd->count; i++) {
			if (cpu_us(&crowd->clones[i]) - before[i] < WATCH_US / 3)
				continue;
			warnx("%s: a clone has stalled, and is replaced", crowd->program->monitor);
			monitor_stop(&crowd->clones[i]);
			start_clone(&crowd->clones[i], crowd->program);
			us += WATCH_US;
		}
	}
}

static double time_one_start(struct crowd *crowd)
{
	double fastest = 0;

	for (int i = 0; i < STARTS; i++) {
		const double ms = time_start_to_echo(crowd->program, &(struct row){ 0 });

		fastest = i && fastest < ms ? fastest : ms;
		let_idle(crowd, WATCH_US);
	}
	return fastest;
}

static double start_ratio;

double measure_clone_memory(const struct program *program, const struct row *row)
{
	scoped_heap struct crowd *crowd = xzalloc(sizeof(*crowd));

	crowd->program = program;

	const double first_ms = time_one_start(crowd), before = free_mib();
	while (crowd->count < CLONES) {
		start_clone(&crowd->clones[crowd->count++], program);
		let_idle(crowd, WATCH_US);
	}
	let_idle(crowd, IDLE_US);

	const double mib = (before - free_mib()) / CLONES;
	start_ratio = time_one_start(crowd) / first_ms;
	for (size_t i = 0; i < CLONES; i++)
		kill(crowd->clones[i].pid, SIGKILL); /* all at once, as each takes a while to end */
	for (size_t i = 0; i < CLONES; i++)
		monitor_stop(&crowd->clones[i]);
	usleep(IDLE_US);
	return mib;
}

/* It is taken from the crowd of the row above. */
double measure_crowded_start(const struct program *program, const struct row *row)
{
	return start_ratio;
}
