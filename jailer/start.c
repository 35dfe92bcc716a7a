/*
 * A process that has locked itself in can no longer tidy the host, and it may yet fail, even at
 * exec. So the jailer forks into two:
 *
 *   the jailed process   enters the jail, and becomes the monitor
 *   the supervisor       stays outside until then, and rolls the undo log back on a failure
 *
 * The jailed process is the parent where the monitor must have the jailer's PID, and otherwise the
 * child. They talk over a socket pair, whose inner end closes at exec.
 */
#include "jailer/start.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/text.h"
#include "jailer/cgroups.h"
#include "jailer/descriptors.h"
#include "jailer/jail.h"
#include "jailer/landlock.h"
#include "jailer/namespaces.h"
#include "jailer/privileges.h"

#define NS_PER_US 1000

struct start {
	const struct options *options;
	struct undo_log undo;
	struct jail jail;
	struct cgroups cgroups;

	bool jailed_is_child;
	bool needs_session;
	sigset_t callers_signal_mask;
	uint64_t began_ns, began_cpu_ns, parent_cpu_ns;

	int link;	  /* this process's end of the pair */
	pid_t jailed;	  /* as the supervisor sees it */
	int jailed_pidfd; /* only if it is the parent */
};

/* A message is one byte, which means to proceed, or the jailed process's struct err. */
enum message { HUNG_UP, PROCEED, FAILED };

static void send_proceed(int link)
{
	(void)send(link, "", 1, MSG_NOSIGNAL); /* if the peer has gone, the next receive says so */
}

static enum message receive(int link, struct err *e)
{
	struct err received;
	ssize_t len = TEMP_FAILURE_RETRY(recv(link, &received, sizeof(received), 0));

	if (len != sizeof(received))
		return len > 0 ? PROCEED : HUNG_UP;
	*e = received;
	return FAILED;
}

static char *in_microseconds(uint64_t ns)
{
	return xasprintf("%" PRIu64, ns / NS_PER_US);
}

static char **monitor_command(const struct start *start)
{
	const struct options *options = start->options;
	char *const own[] = {
		xasprintf("/%s", options->name),
		"--id",
		(char *)options->id,
		"--start-time-us",
		in_microseconds(start->began_ns),
		"--start-time-cpu-us",
		in_microseconds(start->jailed_is_child ? 0 : start->began_cpu_ns),
		"--parent-cpu-time-us",
		in_microseconds(start->jailed_is_child ? start->parent_cpu_ns : 0),
	};
	size_t count = 0;

	while (options->monitor_arguments[count])
		count++;

	char **command = xzalloc(sizeof(own) + (count + 1) * sizeof(*command));
	memcpy(mempcpy(command, own, sizeof(own)), options->monitor_arguments,
	       count * sizeof(*command));
	return command;
}

/* Returns only if it fails. */
static int become_monitor(const struct start *start, struct err *e)
{
	const struct options *options = start->options;
	char **command = monitor_command(start);

	if (start->needs_session && setsid() < 0)
		return fail_errno(e, "start a session");
	if (options->daemonize && descriptors_detach_stdio(e) < 0)
		return -1;
	if (cgroups_join(&start->cgroups, e) < 0 || namespaces_enter(&start->jail, options, e) < 0)
		return -1;

	scoped_fd program = open(command[0], O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (landlock_confine(program, e) < 0 || privileges_drop(options, e) < 0)
		return -1;

	/* A signal that has been waiting ends the process here, and the supervisor tidies up. */
	sigprocmask(SIG_SETMASK, &start->callers_signal_mask, NULL);
	send_proceed(start->link);
	execve(command[0], command, (char *[]){ NULL });
	(void)fail_errno(e, "execute %s%s", start->jail.root.path, command[0]);
	return advise(e, "give a statically linked program that its owner may execute");
}

static int run_jailed(const struct start *start)
{
	struct err e = { 0 };

	if (start->jailed_is_child && receive(start->link, &e) != PROCEED)
		return EXIT_FAILURE;
	(void)become_monitor(start, &e);
	(void)send(start->link, &e, sizeof(e), MSG_NOSIGNAL);
	/* Whoever waits for this process shall find the host tidy. */
	if (!start->jailed_is_child)
		receive(start->link, &e);
	return EXIT_FAILURE;
}

/* A cgroup can be removed only when its process has left it. */
static void await_cgroup_exit(const struct start *start, enum message last)
{
	if (start->jailed_is_child)
		waitpid(start->jailed, NULL, 0);
	else if (last == FAILED)
		cgroups_evict(&start->cgroups, start->jailed);
	else
		poll(&(struct pollfd){ start->jailed_pidfd, POLLIN }, 1, -1);
}

static int write_pid(struct start *start, struct err *e)
{
	return jail_write_pid(&start->jail, start->options, start->jailed, &start->undo, e);
}

/* Returns 0 once the monitor runs. A jailed child waits until its PID has been written. */
static int watch_jailed(struct start *start, struct err *e)
{
	if (start->jailed_is_child) {
		if (write_pid(start, e) < 0) {
			if (kill(start->jailed, SIGKILL) == 0)
				waitpid(start->jailed, NULL, 0);
			return -1;
		}
		send_proceed(start->link);
	}

	/* Exec and death both hang up. Only the first is announced. */
	enum message last = receive(start->link, e);
	if (last == PROCEED) {
		last = receive(start->link, e);
		if (last == HUNG_UP)
			return 0;
	}
	await_cgroup_exit(start, last);
	if (last == FAILED)
		return -1;
	return fail(e, "start the monitor: its process was killed; check the limit on memory");
}

enum role { NO_FORK = -1, SUPERVISOR, JAILED };

static enum role fork_roles(struct start *start, struct err *e)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(e, "create a socket pair");
	if (!start->jailed_is_child) {
		start->jailed = getpid();
		start->jailed_pidfd = pidfd_open(start->jailed, 0);
		if (start->jailed_pidfd < 0)
			return fail_errno(e, "open a pidfd");
		if (write_pid(start, e) < 0)
			return -1;
	}
	/* The monitor reaps no child. It inherits SIG_IGN, with which the kernel does. */
	(void)signal(SIGCHLD, start->jailed_is_child ? SIG_DFL : SIG_IGN);
	start->parent_cpu_ns = process_cpu_ns() - start->began_cpu_ns;

	/* There is one thread, so the locks that fork() renews are only pages to copy. */
	const pid_t child = start->jailed_is_child ? cgroups_fork_into(&start->cgroups) : _Fork();
	if (child < 0)
		return fail_errno(e, "fork");
	if (start->jailed_is_child)
		start->jailed = child;

	const bool is_jailed = (child == 0) == start->jailed_is_child;
	start->link = ends[is_jailed];
	close(ends[!is_jailed]);
	return is_jailed ? JAILED : SUPERVISOR;
}

static enum role prepare_and_fork(struct start *start, struct err *e)
{
	const struct options *options = start->options;

	/* The jail comes first, so that a second start of an id cannot change its limits. */
	if (jail_build(&start->jail, options, &start->undo, e) < 0 ||
	    cgroups_build(&start->cgroups, options, &start->undo, e) < 0 ||
	    namespaces_prepare(options, e) < 0)
		return NO_FORK;
	return fork_roles(start, e);
}

int start_monitor(const struct options *options)
{
	static struct start start;
	sigset_t all;
	struct err e;

	start.options = options;
	start.began_ns = monotonic_ns();
	start.began_cpu_ns = process_cpu_ns();
	start.jailed_is_child = options->daemonize || options->new_pid_ns;
	/* The end of a session's leader would hang up on the monitor. */
	start.needs_session = options->daemonize || (options->new_pid_ns && getsid(0) == getpid());
	/* Whoever holds the undo log must live to roll it back. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &start.callers_signal_mask);

	const enum role role = prepare_and_fork(&start, &e);
	if (role == JAILED)
		return run_jailed(&start);
	if (role == SUPERVISOR && watch_jailed(&start, &e) == 0) {
		undo_log_commit(&start.undo);
		return EXIT_SUCCESS;
	}
	text_print_err("Error", &e);
	undo_log_roll_back(&start.undo);
	return EXIT_FAILURE;
}
