#include "base/child.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/file.h"

int child_clone_into(int cgroup, uint64_t flags)
{
	struct clone_args args = { .flags = flags | CLONE_INTO_CGROUP,
				   .exit_signal = SIGCHLD,
				   .cgroup = cgroup };

	return (int)syscall(SYS_clone3, &args, sizeof(args));
}

int child_start_in(int cgroup, uint64_t flags)
{
	pid_t pid = cgroup < 0 ? -1 : child_clone_into(cgroup, flags);

	if (pid >= 0)
		return pid;
	/* Containers filter clone3() out. */
	pid = (pid_t)syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0);
	if (pid == 0 && cgroup >= 0)
		file_set(cgroup, "cgroup.procs", "0");
	return pid;
}

int child_detach(const int *fds, size_t count)
{
	scoped_heap int *spares = xzalloc(count * sizeof(*spares));
	scoped_fd null = open("/dev/null", O_RDWR | O_CLOEXEC);
	sigset_t none;

	/* Out of the way first, so that giving one its number cannot close another. */
	for (size_t i = 0; i < count; i++) {
		spares[i] = fcntl(fds[i] < 0 ? null : fds[i], F_DUPFD_CLOEXEC, (int)count);
		if (spares[i] < 0)
			return -1;
	}
	fd_drop(&null);
	for (size_t i = 0; i < count; i++) {
		if (dup2(spares[i], (int)i) < 0)
			return -1;
	}
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	return close_range(count, ~0U, 0) < 0 || setsid() < 0 ? -1 : 0;
}

int child_detach_for_exec(int program, const int *fds, size_t count)
{
	scoped_heap int *all = xzalloc((count + 1) * sizeof(*all));

	memcpy(all, fds, count * sizeof(*all));
	all[count] = program;
	if (child_detach(all, count + 1) < 0 || fcntl((int)count, F_SETFD, FD_CLOEXEC) < 0)
		return -1;
	return (int)count;
}

void child_ignore_termination(void)
{
	(void)signal(SIGTERM, SIG_IGN);
	(void)signal(SIGINT, SIG_IGN);
	(void)signal(SIGHUP, SIG_IGN);
}

int child_wait(int pid)
{
	int status = -1;

	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	return status;
}

void children_reap_unasked(void)
{
	(void)signal(SIGCHLD, SIG_IGN);
	while (waitpid(-1, NULL, WNOHANG) > 0)
		continue;
}

void children_keep_status(void)
{
	(void)signal(SIGCHLD, SIG_DFL);
}
