#include "cli/self_test_checks.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/thread.h"
#include "cli/self_test_isolation.h"
#include "sandbox/sandbox.h"
#include "sandbox/store.h"

#define ROUNDS 5
#define LINE_SIZE 256
#define NS_PER_US 1000
#define CLOCK_INTERVAL_S 2
#define CLOCK_SLACK_NS (30 * NS_PER_MS) /* /proc/uptime counts hundredths of a second */
#define GREETING "hello"

/* The state that a restore or a fork must bring along: RAM, the disk, and a process. */
#define MAKE_STATE                                                             \
	"head -c 4194304 /dev/urandom | tee /dev/shm/data >/root/data; sync; " \
	"sleep 86400 </dev/null >/dev/null 2>&1 & echo $! >/dev/shm/pid"
#define CHANGE_STATE "head -c 65536 /dev/urandom | tee -a /dev/shm/data >>/root/data; sync; "
#define DIGEST_STATE                                                      \
	"kill -0 $(cat /dev/shm/pid); echo 1 >/proc/sys/vm/drop_caches; " \
	"cmp /dev/shm/data /root/data; md5sum </root/data"
#define DRAW_RANDOM "head -c 16 /dev/urandom | md5sum"

const char *const timing_titles[TIMING_COUNT] = {
	[TIMING_BOOT] = "The first boot, with its snapshot",
	[TIMING_RUN_OUTPUT] = "'wick run echo', to its output",
	[TIMING_RUN_EXIT] = "'wick run echo', to its exit",
	[TIMING_PAUSE] = "A pause",
	[TIMING_RESUME] = "A resume, to the agent's answer",
	[TIMING_FORK] = "A fork, to the agent's answer",
};

struct output {
	char text[LINE_SIZE];
};

static void record_time(struct findings *findings, enum timing_id id, uint64_t began)
{
	struct timing *timing = &findings->timings[id];

	timing->ns[timing->count++] = monotonic_ns() - began;
}

#define summarize(findings, ...) \
	((void)snprintf((findings)->summary, sizeof((findings)->summary), __VA_ARGS__))

/* It has two vCPUs, since a host can fail at what passes between them. */
static struct sandbox *start_guest(char *const *allowed, struct err *e)
{
	const struct sandbox_spec spec = { .size.cpus = 2, .network.allow = allowed };
	struct sandbox *sandbox = sandbox_create(&spec, NULL, e);

	if (sandbox && sandbox_start(sandbox, e) < 0)
		sandbox_close(&sandbox);
	return sandbox;
}

static void collect(void *context, const void *bytes, size_t len)
{
	struct output *output = context;
	const size_t used = strlen(output->text);

	memcpy(output->text + used, bytes, min_u64(len, sizeof(output->text) - 1 - used));
}

/* Fails unless the script succeeds. Its output loses the last newline. */
static int run_script(struct sandbox *sandbox, const char *script, struct output *output,
		      struct err *e)
{
	const struct command_spec command = {
		.argv = (char *[]){ "/bin/sh", "-ec", (char *)script, NULL },
	};
	const struct exec_io io = {
		.fds = { -1, -1, -1 }, .signal_fd = -1, .on_output = collect, .context = output
	};
	struct exec_result result;

	*output = (struct output){ 0 };
	if (sandbox_exec(sandbox, &command, &io, &result, e) < 0)
		return -1;

	const size_t len = strlen(output->text);
	if (len && output->text[len - 1] == '\n')
		output->text[len - 1] = '\0';
	if (exec_result_status(&result) != 0)
		return fail(e, "run '%s' in a guest: it exited with %d, saying \"%s\"", script,
			    exec_result_status(&result), output->text);
	return 0;
}

static int expect(struct sandbox *sandbox, const char *script, const char *wanted, struct err *e)
{
	struct output output;

	if (run_script(sandbox, script, &output, e) < 0)
		return -1;
	if (strcmp(output.text, wanted) != 0)
		return fail(e, "run '%s' in a guest: it printed \"%s\" in place of \"%s\"", script,
			    output.text, wanted);
	return 0;
}

static int check_boot(struct findings *findings, struct err *e)
{
	const uint64_t began = monotonic_ns();
	scoped_sandbox *sandbox = start_guest(NULL, e);
	struct output kernel;

	if (!sandbox || run_script(sandbox, "uname -sr", &kernel, e) < 0)
		return -1;
	record_time(findings, TIMING_BOOT, began);
	if (expect(sandbox, "taskset 1 nproc; taskset 2 nproc; nproc", "1\n1\n2", e) < 0)
		return -1;
	summarize(findings, "%.100s runs commands on each of two vCPUs", kernel.text);
	return 0;
}

/* A sandbox that cannot load its memory boots instead, which here is a failure. */
static int restore(struct sandbox *sandbox, struct err *e)
{
	if (sandbox_resume(sandbox, e) != 0)
		return -1;
	return sandbox_await_ready(sandbox, e);
}

static int check_restore(struct findings *findings, struct err *e)
{
	scoped_sandbox *sandbox = start_guest(NULL, e);
	struct output digest;

	if (!sandbox || run_script(sandbox, MAKE_STATE, &digest, e) < 0)
		return -1;
	for (int i = 0; i < ROUNDS; i++) {
		if (run_script(sandbox, CHANGE_STATE DIGEST_STATE, &digest, e) < 0)
			return -1;

		uint64_t began = monotonic_ns();
		if (sandbox_pause(sandbox, e) < 0)
			return -1;
		record_time(findings, TIMING_PAUSE, began);
		began = monotonic_ns();
		if (restore(sandbox, e) < 0)
			return -1;
		record_time(findings, TIMING_RESUME, began);
		if (expect(sandbox, DIGEST_STATE, digest.text, e) < 0)
			return -1;
	}
	summarize(findings, "memory, disk and processes outlast %d pauses in a row", ROUNDS);
	return 0;
}

static int fork_once(struct findings *findings, struct sandbox *source, const char *digest,
		     struct err *e)
{
	const uint64_t began = monotonic_ns();
	scoped_sandbox *copy = sandbox_copy(source, &(struct copy_spec){ 0 }, e);
	struct output ours, theirs;

	if (!copy || restore(copy, e) < 0)
		return -1;
	record_time(findings, TIMING_FORK, began);
	if (run_script(source, DRAW_RANDOM, &ours, e) < 0 ||
	    run_script(copy, DRAW_RANDOM, &theirs, e) < 0)
		return -1;
	if (strcmp(ours.text, theirs.text) == 0)
		return fail(e, "a fork drew the same random bytes as its source");
	if (expect(copy, DIGEST_STATE "; " CHANGE_STATE, digest, e) < 0)
		return wrap(e, "compare a fork with its source");
	return 0;
}

static int check_fork(struct findings *findings, struct err *e)
{
	scoped_sandbox *source = start_guest(NULL, e);
	struct output digest;

	if (!source || run_script(source, MAKE_STATE "; " DIGEST_STATE, &digest, e) < 0)
		return -1;
	for (int i = 0; i < ROUNDS; i++) {
		if (fork_once(findings, source, digest.text, e) < 0)
			return -1;
	}
	if (expect(source, DIGEST_STATE, digest.text, e) < 0)
		return wrap(e, "look for a fork's writes in its source");
	summarize(findings, "%d forks have their source's state, and their own writes and entropy",
		  ROUNDS);
	return 0;
}

static void *echo_lines(void *listener)
{
	for (;;) {
		scoped_fd peer = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC);
		char line[sizeof(GREETING)];

		if (peer < 0)
			return NULL;
		if (recv(peer, line, sizeof(line), MSG_WAITALL) == sizeof(line))
			(void)send(peer, line, sizeof(line), MSG_NOSIGNAL);
	}
}

/* Returns the port of a server on loopback, which lasts as long as the process. */
static int start_echo_server(struct err *e)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t len = sizeof(address);
	scoped_fd listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	pthread_t thread;

	if (listener < 0 || bind(listener, &address, len) < 0 || listen(listener, 1) < 0 ||
	    getsockname(listener, &address, &len) < 0)
		return fail_errno(e, "listen on 127.0.0.1");
	if (thread_start(&thread, echo_lines, (void *)(intptr_t)listener, e) < 0)
		return -1;
	fd_take(&listener);
	return ntohs(address.sin_port);
}

static int expect_echo(struct sandbox *sandbox, int port, const char *wanted, struct err *e)
{
	scoped_heap char *script =
		xasprintf("echo " GREETING " | nc host.wick.internal %d 2>/dev/null || true", port);

	return expect(sandbox, script, wanted, e);
}

/* A connection that fails says little, so the proxy's own reason comes first. */
static int explain_denial(struct sandbox *sandbox, uint64_t cursor, struct err *e)
{
	scoped_fd file = file_in_memory("", 0);
	scoped_buffer denials = { 0 };

	sandbox_print_denials(sandbox, cursor, file);
	if (file_read_whole(file, MiB, &denials) == 0 && denials.len)
		(void)fail(e, "%.*s", (int)strcspn((char *)denials.bytes, "\n"), denials.bytes);
	return wrap(e, "reach an allowed port");
}

static int check_network(struct findings *findings, struct err *e)
{
	const int allowed = start_echo_server(e), other = start_echo_server(e);

	if (allowed < 0 || other < 0)
		return -1;

	scoped_heap char *rule = xasprintf("host.wick.internal:%d", allowed);
	scoped_sandbox *sandbox = start_guest((char *[]){ rule, NULL }, e);
	if (!sandbox)
		return -1;

	const uint64_t cursor = sandbox_denials_cursor(sandbox);
	if (expect_echo(sandbox, allowed, GREETING, e) < 0)
		return explain_denial(sandbox, cursor, e);
	if (expect_echo(sandbox, other, "", e) < 0)
		return wrap(e, "be denied a port that no rule allows");

	scoped_sandbox *without_rules = start_guest(NULL, e);
	if (!without_rules)
		return -1;
	if (expect_echo(without_rules, allowed, "", e) < 0)
		return wrap(e, "be denied everything without a rule");
	summarize(findings, "a guest reaches the port on loopback that it may, and no other");
	return 0;
}

/* A guest's clock was read at some moment between two readings of the host's. */
struct reading {
	uint64_t before, guest, after;
};

/* @script prints seconds and microseconds. */
static int read_clock(struct sandbox *sandbox, const char *script, uint64_t (*host_clock)(void),
		      struct reading *reading, struct err *e)
{
	struct output output;
	char *rest;

	reading->before = host_clock();
	if (run_script(sandbox, script, &output, e) < 0)
		return -1;
	reading->after = host_clock();
	reading->guest = strtoull(output.text, &rest, 10) * NS_PER_S;
	reading->guest += strtoull(rest, NULL, 10) * NS_PER_US;
	return 0;
}

static int check_clock_rate(struct sandbox *sandbox, struct err *e)
{
	static const char uptime[] = "IFS='. ' read s cs rest </proc/uptime; echo $s ${cs}0000";
	struct reading first, second;

	if (read_clock(sandbox, uptime, monotonic_ns, &first, e) < 0)
		return -1;
	sleep(CLOCK_INTERVAL_S);
	if (read_clock(sandbox, uptime, monotonic_ns, &second, e) < 0)
		return -1;

	const uint64_t counted = second.guest - first.guest;
	const uint64_t least = second.before - first.after, most = second.after - first.before;
	if (counted + CLOCK_SLACK_NS < least || counted > most + CLOCK_SLACK_NS)
		return fail(e,
			    "the guest counted %" PRIu64 " ms, and the host %" PRIu64
			    " to %" PRIu64,
			    counted / NS_PER_MS, least / NS_PER_MS, most / NS_PER_MS);
	return 0;
}

static int check_time_after_pause(struct sandbox *sandbox, struct err *e)
{
	static const char now[] = "adjtimex | sed -n 's/.*tv_u*sec://p'";
	struct reading reading;

	if (sandbox_pause(sandbox, e) < 0)
		return -1;
	sleep(CLOCK_INTERVAL_S);

	/* The guest is told the time during its resume, and so may lag by as long as that takes. */
	const uint64_t resumed = realtime_ns();
	if (restore(sandbox, e) < 0 || read_clock(sandbox, now, realtime_ns, &reading, e) < 0)
		return -1;
	if (reading.guest + CLOCK_SLACK_NS < resumed ||
	    reading.guest > reading.after + CLOCK_SLACK_NS)
		return fail(e, "after a pause, the guest's time is %+" PRId64 " ms from the host's",
			    (int64_t)(reading.guest - reading.after) / (int64_t)NS_PER_MS);
	return 0;
}

static int check_clock(struct findings *findings, struct err *e)
{
	scoped_sandbox *sandbox = start_guest(NULL, e);
	struct output source;

	if (!sandbox || sandbox_await_ready(sandbox, e) < 0)
		return -1;
	if (check_time_after_pause(sandbox, e) < 0 || check_clock_rate(sandbox, e) < 0)
		return -1;
	if (run_script(sandbox, "sleep 0.1; cat /sys/devices/system/clocksource/*/current_*",
		       &source, e) < 0)
		return -1;
	summarize(findings, "the guest's %.40s has the host's time and rate after a pause",
		  source.text);
	return 0;
}

static int check_isolation(struct findings *findings, struct err *e)
{
	scoped_sandbox *sandbox = start_guest(NULL, e);

	if (!sandbox)
		return -1;
	if (expect(sandbox, "find /sys/class/net/*/ -maxdepth 1 -name device", "", e) < 0)
		return wrap(e, "look for a network card");
	if (self_test_examine_monitors(e) < 0)
		return -1;
	summarize(findings, "the monitor is filtered, has no capability, and sees no file, process "
			    "or address of the host's");
	return 0;
}

static int time_one_run(struct findings *findings, const char *wick, struct err *e)
{
	char *const argv[] = { "wick", "run", "--", "echo", GREETING, NULL };
	scoped(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	scoped_buffer output = { 0 };
	int ends[2];
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(e, "create a pipe");

	scoped_fd ours = ends[0];
	scoped_fd theirs = ends[1];
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, theirs, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, theirs, STDERR_FILENO);

	const uint64_t began = monotonic_ns();
	errno = posix_spawn(&pid, wick, &actions, NULL, argv, environ);
	if (errno)
		return fail_errno(e, "start %s", wick);
	fd_drop(&theirs);
	poll(&(struct pollfd){ .fd = ours, .events = POLLIN }, 1, -1);
	record_time(findings, TIMING_RUN_OUTPUT, began);
	if (file_read(ours, MiB, &output) < 0)
		return fail_errno(e, "read the output of 'wick run'");
	if (child_wait(pid) != 0 || strcmp((char *)output.bytes, GREETING "\n") != 0)
		return fail(e, "'wick run' failed, saying \"%s\"", output.bytes);
	record_time(findings, TIMING_RUN_EXIT, began);
	return 0;
}

static int check_run(struct findings *findings, struct err *e)
{
	scoped_heap char *wick = installed_path("wick", e);
	struct findings of_boot = { 0 };

	/* The first run boots a guest of the default size. */
	if (!wick || time_one_run(&of_boot, wick, e) < 0)
		return -1;
	for (int i = 0; i < TIMING_SAMPLES_MAX; i++) {
		if (time_one_run(findings, wick, e) < 0)
			return -1;
	}
	summarize(findings, "'wick run' works %d times in a row", TIMING_SAMPLES_MAX);
	return 0;
}

const struct self_test_check self_test_checks[] = {
	{ "boot", check_boot },	  { "restore", check_restore },
	{ "fork", check_fork },	  { "network", check_network },
	{ "clock", check_clock }, { "isolation", check_isolation },
	{ "run", check_run },	  { 0 },
};
