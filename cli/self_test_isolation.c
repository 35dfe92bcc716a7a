/* This reads only the files of /proc that need no right to trace, which a container may lack. */
#include "cli/self_test_isolation.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/dir.h"
#include "base/file.h"
#include "cli/system_file.h"

static char *status_field(const char *process, const char *name)
{
	scoped_heap char *path = xasprintf("%s/status", process);

	return system_file_field(path, name);
}

static long status_number(const char *process, const char *name)
{
	scoped_heap char *value = status_field(process, name);

	return strtol(value, NULL, 10);
}

/* A container has a filter of its own, which every process in it inherits. */
static int examine_thread(const char *thread, struct err *e)
{
	scoped_heap char *capabilities = status_field(thread, "CapPrm");

	if (strcmp(capabilities, "0000000000000000") != 0)
		return fail(e, "a thread of the monitor has the capabilities %s", capabilities);
	if (status_number(thread, "NoNewPrivs") != 1)
		return fail(e, "a thread of the monitor can gain privileges");
	if (status_number(thread, "Seccomp_filters") <=
	    status_number("/proc/self", "Seccomp_filters"))
		return fail(e, "a thread of the monitor has no seccomp filter");
	return 0;
}

static int examine_threads(const char *monitor, struct err *e)
{
	scoped_heap char *tasks = xasprintf("%s/task", monitor);
	scoped_listing *listing = listing_open(AT_FDCWD, tasks);

	if (!listing)
		return fail_errno(e, "list %s", tasks);
	for (const char *name; (name = listing_next(listing));) {
		scoped_heap char *thread = xasprintf("%s/%s", tasks, name);

		if (examine_thread(thread, e) < 0)
			return -1;
	}
	return 0;
}

static int read_file(const char *process, const char *name, struct buffer *text, struct err *e)
{
	scoped_heap char *path = xasprintf("%s/%s", process, name);

	return file_read_at(AT_FDCWD, path, 16 * MiB, text) < 0 ? fail_errno(e, "read %s", path) :
								  0;
}

static int examine_mounts(const char *monitor, struct err *e)
{
	scoped_buffer mounts = { 0 };

	if (read_file(monitor, "mounts", &mounts, e) < 0)
		return -1;
	for (char *rest = (char *)mounts.bytes, *line; (line = strsep(&rest, "\n")) && *line;) {
		if (!strstr(line, " / tmpfs ro,") && !strstr(line, " /dev/kvm "))
			return fail(e, "the monitor has a mount besides its own root and /dev/kvm");
	}
	return 0;
}

static int examine_monitor(const char *monitor, struct err *e)
{
	scoped_heap char *pids = status_field(monitor, "NSpid");
	const char *innermost = strrchr(pids, '\t');
	scoped_buffer routes = { 0 };

	if (examine_threads(monitor, e) < 0 || examine_mounts(monitor, e) < 0)
		return -1;
	if (!innermost || strcmp(innermost, "\t1") != 0)
		return fail(e, "the monitor has no PID namespace of its own");
	if (read_file(monitor, "net/fib_trie", &routes, e) < 0)
		return -1;
	return routes.len ? fail(e, "the monitor has a network address") : 0;
}

/* Returns how many monitors there are among a process's descendants. A keeper starts each. */
static int examine_beneath(long parent, struct err *e)
{
	scoped_heap char *path = xasprintf("/proc/%ld/task/%ld/children", parent, parent);
	scoped_heap char *children = system_file_line(path);
	char *rest = children;
	int count = 0;

	for (long pid; (pid = strtol(rest, &rest, 10)) > 0;) {
		scoped_heap char *process = xasprintf("/proc/%ld", pid);
		scoped_heap char *command_line = xasprintf("%s/cmdline", process);
		scoped_heap char *program = system_file_line(command_line);
		const int beneath = examine_beneath(pid, e);
		const bool is_monitor = strcmp(program, "wick-vmm") == 0;

		if (beneath < 0 || (is_monitor && examine_monitor(process, e) < 0))
			return -1;
		count += beneath + is_monitor;
	}
	return count;
}

int self_test_examine_monitors(struct err *e)
{
	const int count = examine_beneath(getppid(), e);

	if (count == 0)
		return fail(e,
			    "find the monitor in /proc: it is hidden; mount /proc without hidepid");
	return count < 0 ? -1 : 0;
}
