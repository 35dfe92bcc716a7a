/* Times wick-jailer, from its start to the monitor's first reply. It changes its host, as root. */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"

#define SAMPLES_MAX 9
#define PARALLEL_MAX 100
#define EXTRA_MOUNTS 500
#define API_FD 3
#define LIMITED "--cgroup-version 2 --cgroup pids.max=64"
#define SETTLE_US 100000
#define BOOT_SETTLE_US 3000000

struct row {
	const char *name;
	const char *flags;
	unsigned parallel;
	rlim_t fd_limit;
};

static const struct row rows[] = {
	{ "Jail", "", 1, 1 << 10 },
	{ "Jail, caller's fd limit 2^20", "", 1, 1 << 20 },
	{ "Jail, new PID and network namespaces", "--new-pid-ns --new-net-ns", 1, 1 << 10 },
	{ "Jail, cgroup v2", LIMITED, 1, 1 << 10 },
	{ "Jail, cgroup v2, daemonized", LIMITED " --daemonize", 1, 1 << 10 },
	{ "10 jails at once", "", 10, 1 << 10 },
	{ "100 jails at once", "", PARALLEL_MAX, 1 << 10 },
};

/* Starts a command that is given as words between spaces. */
static void spawn(char *line, int api_fd)
{
	char *words[32] = { NULL };
	posix_spawn_file_actions_t actions;
	pid_t pid;

	for (size_t i = 0; i + 1 < ARRAY_SIZE(words); i++)
		words[i] = strtok_r(line, " ", &line);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, api_fd, API_FD);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	errno = words[0] ? posix_spawn(&pid, words[0], &actions, NULL, words, environ) : EINVAL;
	if (errno)
		err(1, "start a program");
	posix_spawn_file_actions_destroy(&actions);
}

static char *jailer_line(unsigned id, const char *flags, const char *more)
{
	return xasprintf("./wick-jailer --id %u --exec-file wick-vmm --uid 1 --gid 1 "
			 "--chroot-base-dir jails --parent-cgroup bench %s %s",
			 id, flags, more);
}

/* Returns a connection on which the first request is already waiting. */
static int launch(const struct row *row, unsigned id)
{
	static const char request[] = "GET / HTTP/1.1\r\n\r\n";
	scoped_heap char *line = jailer_line(id, row->flags, "--keep-fd 3 -- --api-fd 3");
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
	    write_all(ends[0], request, strlen(request)) < 0)
		err(1, "send a request");
	spawn(line, ends[1]);
	close(ends[1]);
	return ends[0];
}

static void await_children(void)
{
	for (int status; wait(&status) > 0;) {
		if (status)
			errx(1, "a jailer or a monitor has failed");
	}
}

static double sample(const struct row *row)
{
	const uint64_t began = monotonic_ns();
	const unsigned count = row->parallel;
	int connections[PARALLEL_MAX];
	char reply[1024];

	for (unsigned id = 0; id < count; id++)
		connections[id] = launch(row, id);
	for (unsigned id = 0; id < count; id++) {
		if (read(connections[id], reply, sizeof(reply)) <= 0)
			errx(1, "a monitor did not answer");
	}

	const uint64_t ended = monotonic_ns();
	for (unsigned id = 0; id < count; id++)
		close(connections[id]); /* which ends the monitor */
	await_children();
	for (unsigned id = 0; id < count; id++) {
		scoped_heap char *line = jailer_line(id, "--clean-up", "");

		spawn(line, STDIN_FILENO);
		await_children();
	}
	usleep(SETTLE_US);
	return (double)(ended - began) / NS_PER_MS;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(const struct row *row)
{
	const size_t parallel_samples = row->parallel <= 10 ? 3 : 1;
	const size_t samples = row->parallel == 1 ? SAMPLES_MAX : parallel_samples;
	double ms[SAMPLES_MAX];

	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ row->fd_limit, 1 << 20 }) < 0)
		err(1, "set the limit on descriptors");
	for (size_t i = 0; i < samples; i++)
		ms[i] = sample(row);
	qsort(ms, samples, sizeof(ms[0]), compare);
	return ms[samples / 2];
}

static void add_mounts(void)
{
	for (unsigned i = 0; i < EXTRA_MOUNTS; i++) {
		scoped_heap char *path = xasprintf("mount-%u", i);

		if (mkdir(path, 0700) < 0 || mount("tmpfs", path, "tmpfs", 0, NULL) < 0)
			err(1, "mount %s", path);
	}
}

int main(void)
{
	double few[ARRAY_SIZE(rows)];

	/* A start must not delay the reading of the clock. The jailers don't inherit this. */
	if (sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 1 }) < 0)
		err(1, "take real-time priority");
	/* Mounts are shared, as under systemd. Monitors that detach become children again. */
	if (mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) < 0 ||
	    prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
		err(1, "set up the host");
	usleep(BOOT_SETTLE_US);

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		few[i] = median(&rows[i]);
	add_mounts();
	printf("Counted milliseconds until every monitor has answered.\n\n");
	printf("%-40s %9s %12s %6s\n", "", "as it is", "+500 mounts", "ratio");
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const double many = median(&rows[i]);

		printf("%-40s %9.2f %12.2f %6.2f\n", rows[i].name, few[i], many, many / few[i]);
	}
	return 0;
}
