/* Times boot and restore as a client sees them, for Wick and perhaps a peer. */
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/driver.h"

#define SAMPLES 15
#define WICK "./wick-vmm"

enum {
	SAVES_FIRST = 1, /* otherwise it uses the snapshot of the row above */
	PREPARED = 2,
	WICK_ONLY = 4,
};

struct row {
	const char *name;
	uint64_t (*sample)(const char *program, const struct row *row);
	struct guest guest;
	unsigned flags;
};

/* Lets the monitor finish starting, so that none of that falls into the measured span. */
static void launch_and_settle(struct monitor *monitor, const char *program)
{
	launch(monitor, program);
	call(monitor, "GET", "/", NULL);
	usleep(20000);
}

static uint64_t cold_boot(const char *program, const struct row *row)
{
	struct monitor monitor;

	launch_and_settle(&monitor, program);
	configure(&monitor, row->guest);

	uint64_t began = monotonic_ns();
	start(&monitor);
	uint64_t ended = await_init(&monitor);

	retire(&monitor);
	return ended - began;
}

static uint64_t time_load(const char *program, const struct row *row, bool until_output)
{
	struct monitor monitor;

	launch_and_settle(&monitor, program);
	if (row->flags & PREPARED) {
		call(&monitor, "PUT", "/snapshot/prepare",
		     json_pack("{ss}", "snapshot_path", "state"));
		usleep(20000);
	}

	uint64_t began = monotonic_ns();
	load(&monitor, row->flags & PREPARED);
	uint64_t ended = until_output ? await_init(&monitor) : monotonic_ns();

	retire(&monitor);
	return ended - began;
}

static uint64_t load_to_reply(const char *program, const struct row *row)
{
	return time_load(program, row, false);
}

static uint64_t load_to_output(const char *program, const struct row *row)
{
	return time_load(program, row, true);
}

static uint64_t prepare(const char *program, const struct row *row)
{
	struct monitor monitor;

	launch_and_settle(&monitor, program);

	uint64_t began = monotonic_ns();
	call(&monitor, "PUT", "/snapshot/prepare", json_pack("{ss}", "snapshot_path", "state"));
	uint64_t ended = monotonic_ns();

	retire(&monitor);
	return ended - began;
}

static uint64_t start_to_output(const char *program, const struct row *row)
{
	struct monitor monitor;
	uint64_t began = monotonic_ns();

	launch(&monitor, program);
	load(&monitor, false);
	uint64_t ended = run_echo();

	retire(&monitor);
	return ended - began;
}

static uint64_t wick_run(const char *program, const struct row *row)
{
	struct monitor wick;
	uint64_t began = monotonic_ns();
	int status = 1;

	spawn(&wick, (char *[]){ "./wick", "run", "--memory", "128", "--", "echo", "hello", NULL });
	uint64_t ended = await_any_output(&wick);

	if (waitpid(wick.pid, &status, 0) < 0 || status != 0)
		errx(1, "wick run failed");
	wick.pid = 0;
	retire(&wick);
	return ended - began;
}

#define REPLY "Load request to reply, vCPU released"
#define EXECUTED "Load request to guest has executed"
#define PROCESS_RAN "Load request to guest process has run"

static const struct row rows[] = {
	{ "Cold boot, InstanceStart to init", cold_boot, { 128, INIT_PORT_WRITER } },
	{ REPLY, load_to_reply, { 128, INIT_TTY_WRITER }, SAVES_FIRST },
	{ EXECUTED, load_to_output, { 128 } },
	{ "  the same, prepared", load_to_output, { 128 }, PREPARED | WICK_ONLY },
	{ "  preparing", prepare, { 128 }, WICK_ONLY },
	{ PROCESS_RAN, load_to_output, { 128, INIT_PORT_WRITER }, SAVES_FIRST },
	{ REPLY, load_to_reply, { 2048, INIT_TTY_WRITER }, SAVES_FIRST },
	{ EXECUTED, load_to_output, { 2048 } },
	{ PROCESS_RAN, load_to_output, { 2048, INIT_PORT_WRITER }, SAVES_FIRST },
	{ "Monitor start to first output of echo",
	  start_to_output,
	  { 128, INIT_AGENT },
	  SAVES_FIRST },
	{ "wick run start to first output of echo", wick_run, { 128 }, WICK_ONLY },
};

static void take_snapshot(const char *program, struct guest guest)
{
	struct monitor monitor;

	launch(&monitor, program);
	configure(&monitor, guest);
	start(&monitor);
	if (guest.init == INIT_AGENT)
		run_echo();
	else
		await_init(&monitor);
	usleep(50000); /* the kernel finishes booting in the background */
	save(&monitor);
	retire(&monitor);
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

struct summary {
	double median, worst;
};

static struct summary measure(const char *program, const struct row *row)
{
	double ms[SAMPLES];

	if (row->flags & SAVES_FIRST)
		take_snapshot(program, row->guest);
	row->sample(program, row); /* fills the caches */
	for (size_t i = 0; i < SAMPLES; i++)
		ms[i] = (double)row->sample(program, row) / NS_PER_MS;
	qsort(ms, SAMPLES, sizeof(ms[0]), compare);
	return (struct summary){ ms[SAMPLES / 2], ms[SAMPLES - 1] };
}

int main(int argc, char **argv)
{
	const char *peer = argc > 2 ? argv[2] : NULL;
	struct summary theirs[ARRAY_SIZE(rows)] = { { 0 } };

	if (argc < 2)
		errx(2, "give the clock's name, and perhaps the path of Firecracker");
	/* A busy guest must not delay the reading of the clock. The monitors don't inherit this. */
	if (sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 1 }) < 0)
		warn("figures may be high: take real-time priority");
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; peer && i < ARRAY_SIZE(rows); i++) {
		if (!(rows[i].flags & WICK_ONLY))
			theirs[i] = measure(peer, &rows[i]);
	}

	printf("Milliseconds on the %s clock, over %d samples; 1 vCPU, a drive and vsock.\n\n",
	       argv[1], SAMPLES);
	printf("%-40s %5s %9s %9s%s\n", "", "MiB", "median", "worst",
	       peer ? "  Firecracker     worst  ratio" : "");
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct summary ours = measure(WICK, &rows[i]);

		printf("%-40s %5u %9.2f %9.2f", rows[i].name, rows[i].guest.memory_mib, ours.median,
		       ours.worst);
		if (theirs[i].median > 0)
			printf(" %12.2f %9.2f %6.2f", theirs[i].median, theirs[i].worst,
			       ours.median / theirs[i].median);
		printf("\n");
	}
	return 0;
}
