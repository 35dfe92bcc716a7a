#include "guest/agent/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "base/child.h"
#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"

#define ROOT "/sys/fs/cgroup"
#define PARENT_NAME "wick" /* of AGENT_CGROUPS */
#define CONTROLLERS "+memory +pids"
#define AGENT_RESERVE_MAX (16 * MiB)
#define NUMBER_SIZE sizeof("18446744073709551615")

struct cgroup {
	char *path;
	int dir, process_max, memory_events, memory_peak;
	struct watch process_events, cgroup_events;
};

static struct cgroup *spare;
static uint64_t last_id;

/* Returns the number after @key. Reading the file also clears its poll event. */
static uint64_t read_number(int fd, const char *key)
{
	char text[256] = "";

	if (pread(fd, text, sizeof(text) - 1, 0) <= 0)
		return 0;

	const char *at = strstr(text, key);
	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

static void make_parent(void)
{
	struct sysinfo info = { 0 };

	sysinfo(&info);

	const uint64_t free_bytes = (uint64_t)info.freeram * info.mem_unit;
	scoped_heap char *limit =
		xasprintf("%" PRIu64, free_bytes - min_u64(free_bytes / 8, AGENT_RESERVE_MAX));

	file_set(AT_FDCWD, ROOT "/cgroup.subtree_control", CONTROLLERS);
	mkdir(AGENT_CGROUPS, 0755);
	file_set(AT_FDCWD, AGENT_CGROUPS "/cgroup.subtree_control", CONTROLLERS);
	file_set(AT_FDCWD, AGENT_CGROUPS "/memory.max", limit);
}

static void destroy(struct cgroup *cgroup)
{
	watch_close(&cgroup->process_events);
	watch_close(&cgroup->cgroup_events);
	fd_drop(&cgroup->dir);
	rmdir(cgroup->path);
	free(cgroup->path);
	free(cgroup);
}

static bool hit_process_limit(const struct cgroup *cgroup)
{
	return read_number(cgroup->process_events.fd, "max ") != 0;
}

static void on_process_event(struct watch *watch, uint32_t events)
{
	const struct cgroup *cgroup = container_of(watch, struct cgroup, process_events);

	if (hit_process_limit(cgroup))
		cgroup_kill(cgroup);
	else if (pread(watch->fd, &(char){ 0 }, 1, 0) < 0) /* the cgroup was removed */
		watch_close(watch);
}

static void on_cgroup_event(struct watch *watch, uint32_t events)
{
	if (!read_number(watch->fd, "populated "))
		destroy(container_of(watch, struct cgroup, cgroup_events));
}

static int open_file(int dir, const char *name, int access)
{
	return openat(dir, name, access | O_CLOEXEC);
}

void cgroups_prepare(struct loop *loop)
{
	if (spare)
		return;
	if (!last_id)
		make_parent();

	scoped_heap char *path = xasprintf(AGENT_CGROUPS "/%" PRIu64, ++last_id);
	if (mkdir(path, 0755) < 0)
		return;

	const int dir = open_file(AT_FDCWD, path, O_RDONLY);
	if (dir < 0)
		return;
	spare = xzalloc(sizeof(*spare));
	*spare = (struct cgroup){
		.path = xstrdup(path),
		.dir = dir,
		.process_max = open_file(dir, "pids.max", O_WRONLY),
		.memory_events = open_file(dir, "memory.events", O_RDONLY),
		.memory_peak = open_file(dir, "memory.peak", O_RDONLY),
		.process_events = watch_make(loop, open_file(dir, "pids.events", O_RDONLY),
					     on_process_event),
		.cgroup_events = watch_make(loop, open_file(dir, "cgroup.events", O_RDONLY),
					    on_cgroup_event),
	};
	watch_set(&spare->process_events, EPOLLPRI);
}

static void kill_and_wait(int dir)
{
	scoped_fd events = open_file(dir, "cgroup.events", O_RDONLY);

	while (read_number(events, "populated ")) {
		file_set(dir, "cgroup.kill", "1");
		poll(&(struct pollfd){ events, POLLPRI }, 1, -1);
	}
}

static void kill_children_of(const char *path, const char *spared)
{
	scoped_listing *all = listing_open(AT_FDCWD, path);

	for (const char *name; (name = listing_next(all));) {
		scoped_fd dir = open_file(listing_fd(all), name, O_PATH | O_DIRECTORY);

		if (dir >= 0 && strcmp(name, spared) != 0)
			kill_and_wait(dir);
	}
}

/*
 * Kills each cgroup separately: some kernels also kill whatever is later cloned into a killed one.
 * Containers have their own cgroups, and go last so that no daemon restarts them.
 */
void cgroups_kill_all(void)
{
	kill_children_of(AGENT_CGROUPS, "");
	kill_children_of(ROOT, PARENT_NAME);
}

uint64_t cgroups_cpu_us(void)
{
	scoped_listing *all = listing_open(AT_FDCWD, ROOT);
	uint64_t total = 0;

	for (const char *name; (name = listing_next(all));) {
		scoped_heap char *path = xasprintf("%s/cpu.stat", name);
		scoped_fd fd = open_file(listing_fd(all), path, O_RDONLY);

		total += read_number(fd, "usage_usec ");
	}
	return total;
}

struct cgroup *cgroup_take(struct loop *loop, uint64_t process_max)
{
	char text[NUMBER_SIZE];

	cgroups_prepare(loop);

	struct cgroup *cgroup = spare;
	spare = NULL;
	if (cgroup && process_max)
		(void)!write(cgroup->process_max, text,
			     snprintf(text, sizeof(text), "%" PRIu64, process_max));
	return cgroup;
}

pid_t cgroup_fork(const struct cgroup *cgroup)
{
	if (!cgroup)
		return fork();

	const pid_t pid = child_clone_into(cgroup->dir, 0);
	if (pid < 0 && errno != EAGAIN && errno != ENOMEM)
		return fork();
	return pid;
}

void cgroup_kill(const struct cgroup *cgroup)
{
	if (cgroup)
		file_set(cgroup->dir, "cgroup.kill", "1");
}

void cgroup_report(const struct cgroup *cgroup, struct agent_exited *exited)
{
	if (!cgroup)
		return;
	exited->peak_memory = read_number(cgroup->memory_peak, "");
	if (!exited->exit_code && !exited->signal)
		return;
	if (hit_process_limit(cgroup))
		exited->limit = AGENT_PROCESSES;
	else if (read_number(cgroup->memory_events, "oom_kill "))
		exited->limit = AGENT_MEMORY;
}

void cgroup_release(struct cgroup *cgroup)
{
	if (!cgroup)
		return;
	/* Many cgroups may outlive their commands, so close the files that are no longer needed. */
	fd_drop(&cgroup->process_max);
	fd_drop(&cgroup->memory_events);
	fd_drop(&cgroup->memory_peak);
	watch_set(&cgroup->cgroup_events, EPOLLPRI);
	on_cgroup_event(&cgroup->cgroup_events, 0);
}
