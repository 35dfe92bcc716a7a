/* Starts the fork server. */
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libwick/internal.h"

/* Returns an errno. The program forks and exits, so the fork server is no child of ours. */
static int spawn(const char *program, const char *home, int socket)
{
	char *const arguments[] = { "wick-keeper", FORK_SERVER_MODE, (char *)home, NULL };
	posix_spawn_file_actions_t actions;
	pid_t pid;
	int error = posix_spawn_file_actions_init(&actions);

	if (error)
		return error;
	error = posix_spawn_file_actions_adddup2(&actions, socket, FORK_SERVER_FD);
	if (!error)
		error = posix_spawn(&pid, program, &actions, NULL, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (!error)
		TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return error;
}

struct wick *wick_open(const struct wick_options *given, struct wick_error *error)
{
	char action[PATH_MAX];
	struct wick *wick = malloc(sizeof(*wick));
	struct request check = { 0 };
	struct wick_options options;
	int ends[2];

	wickp_copy_struct(&check, &options, sizeof(options), given);
	(void)snprintf(action, sizeof(action), "start %s/wick-keeper",
		       options.programs ? options.programs : WICK_PROGRAMS);
	if (check.error) {
		errno = check.error;
	} else if (wick && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
		const int cause = spawn(action + sizeof("start"), options.home, ends[1]);

		close(ends[1]);
		wick->fork_server = ends[0];
		if (!cause)
			return wick;
		close(ends[0]);
		errno = cause;
	}
	wickp_fail(error, action);
	free(wick);
	return NULL;
}

void wick_close(struct wick *wick)
{
	if (wick)
		close(wick->fork_server);
	free(wick);
}
