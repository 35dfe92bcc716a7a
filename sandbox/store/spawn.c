/*
 * Starts an installed program. A new process begins with a copy of its parent's descriptor table,
 * so a service, which has a descriptor for each sandbox, leaves that to a thread with its own
 * table.
 */
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>

#include "base/net/unix_socket.h"
#include "base/thread.h"
#include "sandbox/store.h"
#include "sandbox/store/installed_programs.h"

/* The socket carries its address, and those of its descriptors that are not -1. */
struct request {
	char *const *argv;
	const int *fds;
	int count;
	pid_t pid;
	struct err *e;
	sem_t is_done;
};

static int requests[2] = { -1, -1 };

/* Works from copies with higher numbers, so that giving one its number cannot close another. */
static int arrange_fds(posix_spawn_file_actions_t *actions, const int *fds, int count,
		       struct passed_fds *copies)
{
	for (int i = 0; i < count; i++) {
		if (fds[i] < 0) {
			posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
			continue;
		}

		const int copy = fcntl(fds[i], F_DUPFD_CLOEXEC, count);
		if (copy < 0)
			return -1;
		copies->fds[copies->count++] = copy;
		posix_spawn_file_actions_adddup2(actions, copy, i);
	}
	return 0;
}

static pid_t spawn(char *const *argv, const int *fds, int count, enum spawn_mode mode,
		   struct err *e)
{
	const bool detaches = mode == SPAWN_DETACHED;
	scoped_heap char *program = installed_path(argv[0], e);
	scoped_heap char *home = store_path("."), *real_home = realpath(home, NULL);
	scoped_heap char *variable = xasprintf("WICK_HOME=%s", real_home ?: "");
	scoped_heap char *cgroups = xasprintf(CGROUPS_VARIABLE "=%s",
					      getenv(CGROUPS_VARIABLE) ?: "");
	scoped(passed_fds_close) struct passed_fds copies = { 0 };
	scoped(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	scoped(posix_spawnattr_destroy) posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	if (!program)
		return -1;
	if (arrange_fds(&actions, fds, count, &copies) < 0)
		return fail_errno(e, "start %s", program);
	if (mode != SPAWN_INHERITS_FDS)
		posix_spawn_file_actions_addclosefrom_np(&actions, count);
	if (detaches)
		posix_spawn_file_actions_addchdir_np(&actions, "/");
	sigemptyset(&none);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes,
				 POSIX_SPAWN_SETSIGMASK | (detaches ? POSIX_SPAWN_SETSID : 0));
	errno = posix_spawn(&pid, program, &actions, &attributes, argv,
			    detaches ? (char *[]){ variable, cgroups, NULL } : environ);
	if (!errno)
		return pid;
	(void)fail_errno(e, "start %s", program);
	return e->errnum == ENOENT ? advise(e, "run 'make all'") : -1;
}

static void *serve_requests(void *unused)
{
	struct passed_fds passed = { 0 };
	struct request *request;
	int fds[PASSED_FDS_MAX];

	/* A kernel that refuses this leaves the table shared, which is only slower. */
	if (close_range(requests[1] + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0)
		close_range(STDERR_FILENO + 1, requests[1] - 1, 0);
	while (TEMP_FAILURE_RETRY(unix_receive(requests[1], &request, sizeof(void *), &passed)) >
	       0) {
		for (int i = 0, next = 0; i < request->count; i++)
			fds[i] = request->fds[i] < 0 ? -1 : passed.fds[next++];
		errno = EMFILE;
		request->pid = passed.overflowed ?
				       fail_errno(request->e, "start %s", request->argv[0]) :
				       spawn(request->argv, fds, request->count, SPAWN_DETACHED,
					     request->e);
		passed_fds_close(&passed);
		sem_post(&request->is_done);
	}
	abort(); /* nothing closes the socket */
}

int spawn_thread_start(struct err *e)
{
	pthread_t thread;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, requests) < 0)
		return fail_errno(e, "create a socket");
	return thread_start(&thread, serve_requests, NULL, e);
}

pid_t installed_spawn(char *const *argv, const int *fds, int count, enum spawn_mode mode,
		      struct err *e)
{
	struct request request = { .argv = argv, .fds = fds, .count = count, .e = e };
	struct passed_fds passed = { 0 };

	if (requests[0] < 0 || mode != SPAWN_DETACHED)
		return spawn(argv, fds, count, mode, e);
	for (int i = 0; i < count; i++) {
		if (fds[i] >= 0)
			passed.fds[passed.count++] = fds[i];
	}
	sem_init(&request.is_done, false, 0);
	if (unix_send(requests[0], &(void *){ &request }, sizeof(void *), passed.fds,
		      passed.count) < 0)
		return fail_errno(e, "start %s", argv[0]);
	TEMP_FAILURE_RETRY(sem_wait(&request.is_done));
	return request.pid;
}
