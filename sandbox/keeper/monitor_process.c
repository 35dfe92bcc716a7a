#include "sandbox/keeper/monitor_process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/net/unix_socket.h"
#include "base/text.h"
#include "jailer/minimal_jail.h"
#include "sandbox/store/installed_programs.h"

#define FIRST_FD 3
#define OUTPUT_MAX MiB
#define SHOWN_LINE_MAX 300

/* The monitor's standard output and error go to monitor->output_fd. @fds follow them. */
static int start(struct monitor *monitor, char *const *argv, const int *fds, size_t count,
		 struct err *e)
{
	const int program = installed_helper(HELPER_VMM, e);
	scoped_heap int *all = xzalloc((FIRST_FD + count) * sizeof(*all));
	int output[2];

	if (program < 0)
		return -1;
	if (pipe2(output, O_NONBLOCK | O_CLOEXEC) < 0)
		return fail_errno(e, "start a monitor");
	all[STDIN_FILENO] = -1;
	all[STDOUT_FILENO] = all[STDERR_FILENO] = output[1];
	memcpy(all + FIRST_FD, fds, count * sizeof(*fds));
	monitor->output_fd = output[0];
	monitor->pid = minimal_jail_start(program, argv, all, FIRST_FD + count,
					  cgroup_fd(monitor->cgroup), e);
	close(output[1]);
	return monitor->pid < 0 ? -1 : 0;
}

int monitor_start(struct monitor *monitor, struct err *e)
{
	int api[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, api) < 0)
		return fail_errno(e, "start a monitor");
	monitor->api_fd = api[0];

	scoped_fd theirs = api[1];
	char *const argv[] = { "wick-vmm", "--api-fd", "3", "--ignore-termination", NULL };

	return start(monitor, argv, &theirs, 1, e);
}

int monitor_merge_layers(const int *fds, size_t count, struct err *e)
{
	scoped(monitor_stop) struct monitor monitor = MONITOR_INIT;
	char names[PASSED_FDS_MAX][sizeof("fd:-2147483648")];
	char *argv[PASSED_FDS_MAX + 3] = { "wick-vmm", "--merge-layers" };

	for (int i = 0; i < (int)count; i++) {
		(void)snprintf(names[i], sizeof(names[i]), "fd:%d", FIRST_FD + i);
		argv[2 + i] = names[i];
	}
	if (start(&monitor, argv, fds, count, e) < 0)
		return -1;

	const int status = child_wait(monitor.pid);
	monitor.pid = 0;
	return status ? monitor_explain_end(&monitor, e) : 0;
}

void monitor_stop(struct monitor *monitor)
{
	if (monitor->pid > 0) {
		kill(monitor->pid, SIGKILL);
		child_wait(monitor->pid);
	}
	monitor->pid = 0;
	fd_drop(&monitor->api_fd);
	fd_drop(&monitor->output_fd);
}

/* The line that holds the last @marker, from the marker on; or NULL. */
static char *last_line_from(const char *text, const char *marker)
{
	const char *last = NULL;

	for (const char *at = text; (at = strstr(at, marker)); at++)
		last = at;
	if (!last)
		return NULL;

	char *line = xasprintf("%.*s", (int)min_u64(strcspn(last, "\r\n"), SHOWN_LINE_MAX), last);
	text_sanitize(line, strlen(line));
	return line;
}

int monitor_explain_end(struct monitor *monitor, struct err *e)
{
	/* The earlier markers are nearer to the cause. */
	static const char *const markers[] = { "Error: ", "wick-agent: ", "Kernel panic",
					       "The microVM has ended" };
	scoped_buffer output = { 0 };

	if (cgroup_check_oom(monitor->cgroup, "the sandbox's monitor", e) < 0)
		return -1;

	ssize_t got = read(monitor->output_fd, buffer_reserve(&output, OUTPUT_MAX + 1), OUTPUT_MAX);
	output.len = got > 0 ? got : 0;
	for (size_t i = 0; i < output.len; i++)
		output.bytes[i] = output.bytes[i] ?: ' ';
	buffer_append_u8(&output, '\0');
	for (size_t i = 0; i < ARRAY_SIZE(markers); i++) {
		scoped_heap char *line = last_line_from((char *)output.bytes, markers[i]);

		if (line)
			return fail(e, "the sandbox ended early, saying \"%s\"", line);
	}
	return fail(e, "the sandbox's monitor ended without a word; see whether it was killed");
}
