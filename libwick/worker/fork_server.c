#include "libwick/worker/fork_server.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/list.h"
#include "base/net/unix_socket.h"
#include "libwick/protocol.h"
#include "sandbox/store.h"

/* The request's socket is held until the worker has ended, so that we can reply if it dies. */
struct worker {
	struct list in_all;
	pid_t pid;
	int socket;
};

static struct list workers = { .next = &workers, .prev = &workers };

static void reply_failure(int socket, int code, const char *message)
{
	struct reply reply = { .has_failed = true, .error_code = code };

	(void)snprintf(reply.message, sizeof(reply.message), "%s", message);
	(void)send(socket, &reply, sizeof(reply), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static _Noreturn void run_worker(const struct passed_fds *passed)
{
	int fds[WORKER_FIRST_FD + PASSED_FDS_MAX] = { -1, -1, -1 };

	memcpy(fds + WORKER_FIRST_FD, passed->fds, passed->count * sizeof(int));
	if (child_detach(fds, WORKER_FIRST_FD + passed->count) < 0)
		_exit(EXIT_FAILURE);
	for (size_t i = 0; i < passed->count; i++)
		fcntl(WORKER_FIRST_FD + (int)i, F_SETFD, FD_CLOEXEC);
	worker_run_action();
	_exit(EXIT_SUCCESS);
}

/* Returns false once the program has gone. */
static bool start_worker(void)
{
	scoped(passed_fds_close) struct passed_fds passed = { 0 };

	if (unix_receive(FORK_SERVER_FD, &(char){ 0 }, 1, &passed) <= 0)
		return false;
	if (!passed.count) {
		store_collect_garbage();
		cgroups_sweep();
		return true;
	}

	pid_t pid = -1;
	errno = EMFILE;
	if (!passed.overflowed)
		pid = fork();
	if (pid == 0)
		run_worker(&passed);
	if (pid < 0) {
		struct err e;

		(void)fail_errno(&e, "start a job's worker");
		reply_failure(passed.fds[REQUEST_SOCKET], e.errnum, e.text);
		return true;
	}

	struct worker *worker = xzalloc(sizeof(*worker));
	worker->pid = pid;
	worker->socket = fd_take(&passed.fds[REQUEST_SOCKET]);
	list_append(&workers, &worker->in_all);
	return true;
}

static void reap(int signal_fd)
{
	int status;

	(void)!read(signal_fd, &(struct signalfd_siginfo){ 0 }, sizeof(struct signalfd_siginfo));
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		list_for_each(struct worker, worker, &workers, in_all) {
			if (worker->pid != pid)
				continue;
			if (status)
				reply_failure(worker->socket, 0,
					      "a job's worker died; see whether it was killed");
			close(worker->socket);
			list_remove(&worker->in_all);
			free(worker);
		}
	}
}

/* The program may change its folder later, and we must not keep any in use. */
static int make_home_absolute(const char *home)
{
	if (home)
		setenv("WICK_HOME", home, true);

	scoped_heap char *given = store_path("."), *cwd = get_current_dir_name();
	if (given && *given != '/' && cwd) {
		scoped_heap char *absolute = xasprintf("%s/%s", cwd, given);

		setenv("WICK_HOME", absolute, true);
	}
	return chdir("/");
}

int fork_server_run(const char *home)
{
	const pid_t pid = fork();
	sigset_t child_ends;

	if (pid != 0)
		return pid < 0;
	if (child_detach((int[]){ -1, -1, -1, FORK_SERVER_FD }, FORK_SERVER_FD + 1) < 0 ||
	    make_home_absolute(home) < 0)
		return EXIT_FAILURE;
	sigemptyset(&child_ends);
	sigaddset(&child_ends, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_ends, NULL);

	struct pollfd fds[] = { { FORK_SERVER_FD, POLLIN },
				{ signalfd(-1, &child_ends, SFD_CLOEXEC), POLLIN } };
	while (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) > 0) {
		if (fds[0].revents && !start_worker())
			break;
		if (fds[1].revents)
			reap(fds[1].fd);
	}
	store_collect_garbage();
	cgroups_sweep();
	return EXIT_SUCCESS;
}
