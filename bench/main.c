/* Measures Wick, and perhaps a peer, as a client sees them. */
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench/rows.h"

#define SAMPLES 21
#define SLOW_SAMPLES 5
#define SAMPLE_SECONDS_MAX 2
#define SAVED_MIB_PER_S 200
#define CROWD_SECONDS_MAX 40
#define EXIT_STALLED 75 /* see bench/run */

#define RELEASED "Load request to vCPU released"
#define EXECUTED "Load request to guest has executed"
#define AGENT(mib) { .memory_mib = (mib), .init = INIT_AGENT }
#define TTY_WRITER(mib) { .memory_mib = (mib), .init = INIT_TTY_WRITER }
#define EGRESS (IS_SLOW | NEEDS_ROOT | WICK_ONLY)

static const struct row rows[] = {
	{ "Process start to first API reply", "ms", time_first_reply },
	{ "Cold boot, InstanceStart to init",
	  "ms",
	  time_cold_boot,
	  { .memory_mib = 128, .init = INIT_PORT_WRITER },
	  IS_SLOW },
	{ RELEASED, "ms", time_load, TTY_WRITER(128), NEW_SNAPSHOT },
	{ RELEASED ", prepared", "ms", time_load, TTY_WRITER(128), PREPARED | WICK_ONLY },
	{ "Preparing for that", "ms", time_prepare, TTY_WRITER(128), WICK_ONLY },
	{ EXECUTED, "ms", time_guest_byte, TTY_WRITER(128) },
	{ RELEASED ", 4 GiB", "ms", time_load, TTY_WRITER(4096), NEW_SNAPSHOT },
	{ "Process start to first output", "ms", time_start_to_echo, AGENT(128),
	  NEW_SNAPSHOT | PREFAULTS },
	{ "Process start to first output, no working set", "ms", time_start_to_echo, AGENT(128),
	  WICK_ONLY },
	{ "Jailer start to first output", "ms", time_jail_to_echo, AGENT(128),
	  PREFAULTS | NEEDS_ROOT },
	{ "Prepared, jailed shell: request to first output", "ms", time_jail_to_echo, AGENT(128),
	  PREPARED | PREFAULTS | NEEDS_ROOT | WICK_ONLY },
	{ "Preparing that shell, from the jailer's start", "ms", time_shell, AGENT(128),
	  PREPARED | PREFAULTS | NEEDS_ROOT | WICK_ONLY },
	{ "Monitor's private memory", "KiB", measure_private_memory, AGENT(128), IS_SLOW },
	{ "Host memory for each of 256 idle clones", "MiB", measure_clone_memory, AGENT(128),
	  ONCE },
	{ "First output beside 256 idle clones, over alone", "x", measure_crowded_start, AGENT(128),
	  ONCE },
	{ "wick run start to first output", "ms", time_wick_run, .flags = WICK_ONLY },
	{ "wick run start to first output, one mount", "ms", time_mounted_run, .flags = WICK_ONLY },
	{ "Claim from a warm pool", "ms", time_claim, .flags = WICK_ONLY },
	{ "Claim to first output", "ms", time_claim_to_echo, .flags = WICK_ONLY },
	{ "Service: create, and a login shell to its end", "ms", time_served_command, AGENT(1024),
	  IS_SLOW | WICK_ONLY },
	{ "Service: that shell alone, timed in the guest", "ms", time_login_shell, AGENT(1024),
	  IS_SLOW | WICK_ONLY },
	{ "Fork of 1 GiB with 16 MiB dirty: the pause", "ms", time_fork_pause, AGENT(1024),
	  IS_SLOW },
	{ "Fork of 1 GiB with 16 MiB dirty: all of it", "ms", time_fork, AGENT(1024),
	  IS_SLOW | WICK_ONLY },
	{ "Block, 4 KiB random reads", "MB/s", measure_disk, AGENT(128), IS_SLOW, "seek 4096 2" },
	{ "Block, 1 MiB sequential reads", "MB/s", measure_disk, AGENT(128), IS_SLOW,
	  "read 1048576 16" },
	{ "Block, 1 MiB sequential writes", "MB/s", measure_disk, AGENT(128), IS_SLOW,
	  "write 1048576 16" },
	{ "TCP from the guest", "MB/s", measure_tcp, AGENT(128), IS_SLOW | NEEDS_ROOT,
	  "send 131072 8" },
	{ "TCP to the guest", "MB/s", measure_tcp, AGENT(128), IS_SLOW | NEEDS_ROOT,
	  "receive 131072 8" },
	{ "vsock from the guest", "MB/s", measure_vsock, AGENT(128), IS_SLOW, "send 131072 8" },
	{ "vsock to the guest", "MB/s", measure_vsock, AGENT(128), IS_SLOW, "receive 131072 8" },
	{ "Egress from the guest", "MB/s", measure_egress, AGENT(128), EGRESS, "send 131072 8" },
	{ "Egress to the guest", "MB/s", measure_egress, AGENT(128), EGRESS, "receive 131072 8" },
	{ "vsock: a new connection and a byte each way", "ms", measure_vsock, AGENT(128), IS_SLOW,
	  "call 20" },
	{ "Egress: a new connection and a byte each way", "ms", measure_egress, AGENT(128), EGRESS,
	  "call 20" },
};

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static size_t samples_max;
bool is_counted;

static void on_stall(int signal)
{
	_exit(EXIT_STALLED);
}

/* On the counted clock the emulator now and then wedges a guest: see docs/development.md. */
static void watch_for_stall(unsigned seconds)
{
	(void)signal(SIGALRM, on_stall);
	alarm(is_counted ? seconds : 0);
}

static unsigned seconds_for(struct guest guest)
{
	return SAMPLE_SECONDS_MAX + guest.memory_mib / SAVED_MIB_PER_S;
}

static double take_sample(const struct program *program, const struct row *row)
{
	watch_for_stall(row->flags & ONCE ? CROWD_SECONDS_MAX : seconds_for(row->guest));
	return row->sample(program, row);
}

/* The 99th percentile, by rank, is the worst of fewer than 100: for a rate, the lowest. */
static json_t *measure(const struct program *program, const struct row *row)
{
	const size_t usual = row->flags & IS_SLOW ? SLOW_SAMPLES : SAMPLES;
	const size_t count = row->flags & ONCE ? 1 : min_u64(usual, samples_max);
	const bool is_rate = strchr(row->unit, '/');
	double samples[SAMPLES];

	if (!(row->flags & ONCE)) {
		take_sample(program, row); /* fills the caches */
		profile_next_span(xasprintf("%s: %s", program->monitor, row->name));
	}
	for (size_t i = 0; i < count; i++)
		samples[i] = take_sample(program, row);
	profile_next_span(NULL);
	qsort(samples, count, sizeof(samples[0]), compare);
	return json_pack("{sf sf si}", "p50", samples[count / 2], "p99",
			 samples[is_rate ? 0 : count - 1], "samples", (int)count);
}

/* @words are alternatives, with '|' between them. */
static bool matches(const char *name, const char *words)
{
	scoped_heap char *copy = xstrdup(words);

	for (char *rest = copy; rest;) {
		if (strcasestr(name, strsep(&rest, "|")))
			return true;
	}
	return false;
}

static bool is_wanted(const struct program *program, const struct row *row, const char *words)
{
	if (!matches(row->name, words) || (!program->is_wick && (row->flags & WICK_ONLY)))
		return false;
	if ((row->flags & NEEDS_ROOT) && geteuid() != 0) {
		warnx("'%s' is left out, since it needs root", row->name);
		return false;
	}
	return row->sample != time_jail_to_echo || access(program->jailer, X_OK) == 0;
}

static double figure(json_t *result, const char *program, const char *key)
{
	return json_real_value(json_object_get(json_object_get(result, program), key));
}

static void print(json_t *result, const struct row *row)
{
	const double ours = figure(result, "wick", "p50"), theirs = figure(result, "peer", "p50");

	printf("%-48s %-4s %9.2f %9.2f", row->name, row->unit, ours, figure(result, "wick", "p99"));
	if (theirs > 0) {
		printf(" %11.2f %9.2f %6.2f", theirs, figure(result, "peer", "p99"), ours / theirs);
		json_object_set_new(result, "ratio", json_real(ours / theirs));
	}
	printf("\n");
}

static void save(json_t *report, const char *path)
{
	if (json_dump_file(report, path, JSON_INDENT(1) | JSON_REAL_PRECISION(5)) < 0)
		err(1, "write %s", path);
}

static void measure_all(const struct program *program, json_t *report, const char *path,
			const char *words)
{
	const char *key = program->is_wick ? "wick" : "peer";
	const struct row *next_snapshot = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct row *row = &rows[i];
		json_t *result = json_array_get(json_object_get(report, "rows"), i);

		if (row->flags & NEW_SNAPSHOT)
			next_snapshot = row;
		if (!is_wanted(program, row, words) || json_object_get(result, key))
			continue;
		if (next_snapshot) {
			watch_for_stall(seconds_for(next_snapshot->guest));
			take_snapshot(program, next_snapshot->guest);
		}
		next_snapshot = NULL;
		json_object_set_new(result, key, measure(program, row));
		warnx("%s: %s: %.2f", program->monitor, row->name, figure(result, key, "p50"));
		save(report, path);
	}
}

static json_t *new_report(const char *clock)
{
	json_t *results = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		json_array_append_new(results, json_pack("{ss ss}", "name", rows[i].name, "unit",
							 rows[i].unit));
	return json_pack("{ss so}", "clock", clock, "rows", results);
}

static void print_all(json_t *report, const char *clock, bool has_peer)
{
	printf("\nOn the %s clock; 1 vCPU, 128 MiB, a drive and vsock unless stated.\n\n", clock);
	printf("%-53s %9s %9s%s\n", "", "p50", "p99",
	       has_peer ? " Firecracker       p99  ratio" : "");
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		json_t *result = json_array_get(json_object_get(report, "rows"), i);

		if (json_object_get(result, "wick"))
			print(result, &rows[i]);
	}
}

/* It keeps the rows that its JSON file has already. */
int main(int argc, char **argv)
{
	const struct program wick = { .monitor = "wick-vmm",
				      .jailer = "wick-jailer",
				      .is_wick = true };
	const struct program peer = { .monitor = "firecracker", .jailer = "jailer" };
	const bool has_peer = access(peer.monitor, X_OK) == 0;

	if (argc != 4)
		errx(2,
		     "give the clock's name, the JSON file to write, and words that choose rows");
	/* A busy guest must not delay the reading of the clock. The monitors don't inherit this. */
	if (sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 1 }) < 0)
		warn("figures may be high: take real-time priority");
	samples_max = strtoul(getenv("BENCH_SAMPLES") ?: "0", NULL, 10) ?: SAMPLES;
	is_counted = strcmp(argv[1], "counted") == 0;

	json_t *report = json_load_file(argv[2], 0, NULL) ?: new_report(argv[1]);
	if (has_peer)
		measure_all(&peer, report, argv[2], argv[3]);
	measure_all(&wick, report, argv[2], argv[3]);
	watch_for_stall(2 * SAMPLE_SECONDS_MAX);
	if (matches("breakdown", argv[3]))
		json_object_set_new(report, "restore", break_down_restore(&wick));
	print_all(report, argv[1], has_peer);
	save(report, argv[2]);
	return 0;
}
