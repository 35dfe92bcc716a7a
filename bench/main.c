/* Times boot and restore as a client sees them, for Wick and perhaps a peer. */
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/driver.h"

#define SAMPLES 15
#define WICK "./wick-vmm"

struct row {
	const char *name;
	uint64_t (*sample)(const char *program, const struct row *row);
	struct guest guest;
	bool saves_first; /* otherwise it uses the snapshot of the row above */
	bool is_prepared, is_wick_only;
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

static uint64_t time_load(const char *program, const struct row *row, bool until_executed)
{
	struct monitor monitor;

	launch_and_settle(&monitor, program);
	if (row->is_prepared) {
		call(&monitor, "PUT", "/snapshot/prepare",
		     json_pack("{ss}", "snapshot_path", "state"));
		usleep(20000);
	}

	uint64_t began = monotonic_ns();
	load(&monitor, row->is_prepared);
	uint64_t ended = until_executed ? await_init(&monitor) : monotonic_ns();

	retire(&monitor);
	return ended - began;
}

static uint64_t load_to_reply(const char *program, const struct row *row)
{
	return time_load(program, row, false);
}

static uint64_t load_to_execution(const char *program, const struct row *row)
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

static const struct row rows[] = {
	{ "Cold boot, InstanceStart to init", cold_boot, { 128 } },
	{ "Load request to reply, vCPU released", load_to_reply, { 128 }, .saves_first = true },
	{ "Load request to guest has executed", load_to_execution, { 128 } },
	{ "  the same, prepared",
	  load_to_execution,
	  { 128 },
	  .is_prepared = true,
	  .is_wick_only = true },
	{ "  preparing", prepare, { 128 }, .is_wick_only = true },
	{ "Load request to reply, vCPU released", load_to_reply, { 2048 }, .saves_first = true },
	{ "Load request to guest has executed", load_to_execution, { 2048 } },
	{ "Monitor start to first output of echo",
	  start_to_output,
	  { 128, true },
	  .saves_first = true },
	{ "wick run start to first output of echo", wick_run, { 128 }, .is_wick_only = true },
};

static void take_snapshot(const char *program, struct guest guest)
{
	struct monitor monitor;

	launch(&monitor, program);
	configure(&monitor, guest);
	start(&monitor);
	if (guest.has_agent)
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

	if (row->saves_first)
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
		if (!rows[i].is_wick_only)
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
