#include "guest/agent/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include "base/dir.h"
#include "base/fd.h"

#define ROOT "/sys/fs/cgroup"
#define OURS "wick"
#define COMMANDS AGENT_CGROUPS
#define CONTROLLERS "+memory +pids"
#define AGENT_RESERVE_MAX (16 * MiB)
#define NUMBER_SIZE sizeof("18446744073709551615")

struct group {
	char *path;
	int dir, process_max, memory_events, memory_peak;
	struct watch process_events, population;
};

static struct group *spare;
static uint64_t made;

static void set(int dir, const char *name, const char *text)
{
	scoped_fd fd = openat(dir, name, O_WRONLY | O_CLOEXEC);

	(void)!write(fd, text, strlen(text));
}

/* The number after @key. Reading a file also takes back its event. */
static uint64_t number_in(int fd, const char *key)
{
	char text[256] = "";
	const char *at = pread(fd, text, sizeof(text) - 1, 0) > 0 ? strstr(text, key) : NULL;

	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

static void make_parent(void)
{
	struct sysinfo info = { 0 };

	sysinfo(&info);

	const uint64_t free_bytes = (uint64_t)info.freeram * info.mem_unit;
	scoped_heap char *limit =
		xasprintf("%" PRIu64, free_bytes - min_u64(free_bytes / 8, AGENT_RESERVE_MAX));

	set(AT_FDCWD, ROOT "/cgroup.subtree_control", CONTROLLERS);
	mkdir(COMMANDS, 0755);
	set(AT_FDCWD, COMMANDS "/cgroup.subtree_control", CONTROLLERS);
	set(AT_FDCWD, COMMANDS "/memory.max", limit);
}

static void destroy(struct group *group)
{
	watch_close(&group->process_events);
	watch_close(&group->population);
	fd_drop(&group->dir);
	rmdir(group->path);
	free(group->path);
	free(group);
}

static bool has_met_process_limit(const struct group *group)
{
	return number_in(group->process_events.fd, "max ") != 0;
}

static void on_process_event(struct watch *watch, uint32_t events)
{
	const struct group *group = container_of(watch, struct group, process_events);

	if (has_met_process_limit(group))
		group_kill(group);
	else if (pread(watch->fd, &(char){ 0 }, 1, 0) < 0) /* a command has removed the group */
		watch_close(watch);
}

static void on_population(struct watch *watch, uint32_t events)
{
	if (!number_in(watch->fd, "populated "))
		destroy(container_of(watch, struct group, population));
}

static int open_file(int dir, const char *name, int access)
{
	return openat(dir, name, access | O_CLOEXEC);
}

void groups_prepare(struct loop *loop)
{
	if (spare)
		return;
	if (!made)
		make_parent();

	scoped_heap char *path = xasprintf(COMMANDS "/%" PRIu64, ++made);
	const int dir = mkdir(path, 0755) < 0 ? -1 : open_file(AT_FDCWD, path, O_RDONLY);
	if (dir < 0)
		return;
	spare = xzalloc(sizeof(*spare));
	*spare = (struct group){
		.path = xstrdup(path),
		.dir = dir,
		.process_max = open_file(dir, "pids.max", O_WRONLY),
		.memory_events = open_file(dir, "memory.events", O_RDONLY),
		.memory_peak = open_file(dir, "memory.peak", O_RDONLY),
		.process_events = watch_make(loop, open_file(dir, "pids.events", O_RDONLY),
					     on_process_event),
		.population = watch_make(loop, open_file(dir, "cgroup.events", O_RDONLY),
					 on_population),
	};
	watch_set(&spare->process_events, EPOLLPRI);
}

static void kill_and_wait(int dir)
{
	scoped_fd events = open_file(dir, "cgroup.events", O_RDONLY);

	while (number_in(events, "populated ")) {
		set(dir, "cgroup.kill", "1");
		poll(&(struct pollfd){ events, POLLPRI }, 1, -1);
	}
}

static void kill_groups_in(const char *path, const char *spared)
{
	scoped_listing *all = listing_open(AT_FDCWD, path);

	for (const char *name; (name = listing_next(all));) {
		scoped_fd dir = open_file(listing_fd(all), name, O_PATH | O_DIRECTORY);

		if (dir >= 0 && strcmp(name, spared) != 0)
			kill_and_wait(dir);
	}
}

/*
 * One by one: in some kernels, whatever is later cloned into a killed group dies too. Containers
 * have groups beside ours, and go once their daemon cannot start them again.
 */
void groups_kill_all(void)
{
	kill_groups_in(COMMANDS, "");
	kill_groups_in(ROOT, OURS);
}

uint64_t groups_cpu_us(void)
{
	scoped_listing *all = listing_open(AT_FDCWD, ROOT);
	uint64_t total = 0;

	for (const char *name; (name = listing_next(all));) {
		scoped_heap char *path = xasprintf("%s/cpu.stat", name);
		scoped_fd fd = open_file(listing_fd(all), path, O_RDONLY);

		total += number_in(fd, "usage_usec ");
	}
	return total;
}

struct group *group_take(struct loop *loop, uint64_t process_max)
{
	char text[NUMBER_SIZE];

	groups_prepare(loop);

	struct group *group = spare;
	spare = NULL;
	if (group && process_max)
		(void)!write(group->process_max, text,
			     snprintf(text, sizeof(text), "%" PRIu64, process_max));
	return group;
}

/* Moving a process afterwards would wait for an RCU grace period. */
pid_t group_fork(const struct group *group)
{
	if (!group)
		return fork();

	struct clone_args arguments = { .flags = CLONE_INTO_CGROUP,
					.exit_signal = SIGCHLD,
					.cgroup = group->dir };
	const pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));

	return pid >= 0 || errno == EAGAIN || errno == ENOMEM ? pid : fork();
}

void group_kill(const struct group *group)
{
	if (group)
		set(group->dir, "cgroup.kill", "1");
}

void group_report(const struct group *group, struct agent_exited *exited)
{
	if (!group)
		return;
	exited->peak_memory = number_in(group->memory_peak, "");
	if (!exited->exit_code && !exited->signal)
		return;
	if (has_met_process_limit(group))
		exited->limit = AGENT_PROCESSES;
	else if (number_in(group->memory_events, "oom_kill "))
		exited->limit = AGENT_MEMORY;
}

void group_release(struct group *group)
{
	if (!group)
		return;
	/* Many groups may stay for their background processes, and these are of no further use. */
	fd_drop(&group->process_max);
	fd_drop(&group->memory_events);
	fd_drop(&group->memory_peak);
	watch_set(&group->population, EPOLLPRI);
	on_population(&group->population, 0);
}
