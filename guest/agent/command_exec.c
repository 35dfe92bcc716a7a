/* What a command's process does between fork() and exec(). */
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/dir.h"
#include "base/fd.h"
#include "guest/agent/builtin.h"
#include "guest/agent/builtins/ca_trust_store.h"
#include "guest/agent/command.h"
#include "guest/agent/defaults.h"

#define EXIT_WICK_FAILED 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* As in Docker, root creates a missing directory, and the user must be able to enter it. */
static int switch_user_and_dir(const struct command_line *line, const struct user *user,
			       struct err *e)
{
	scoped_heap char *dir = line->is_job ? user_resolve_path(line->dir, user) :
					       xstrdup(line->dir);

	if (!line->is_job && make_dirs(dir, 0755) < 0)
		return fail_errno(e, "create %s in the sandbox", dir);
	for (int fd = 0; user->uid && fd < AGENT_STREAMS; fd++) /* for /dev/stdout and its like */
		(void)!fchown(fd, user->uid, user->gid);
	if (setgroups(user->group_count, user->groups) < 0 || setgid(user->gid) < 0 ||
	    setuid(user->uid) < 0)
		return fail_errno(e, "become user %u in the sandbox", user->uid);
	return chdir(dir) < 0 ? fail_errno(e, "enter %s in the sandbox", dir) : 0;
}

static _Noreturn void run_builtin(const struct command_line *line)
{
	struct user user;
	struct err e;

	close_range(AGENT_STREAMS, ~0U, 0); /* as exec would */
	if (user_find(&user, line->user, &e) == 0 && builtin_do(line->argv, &user, &e) == 0)
		_exit(EXIT_SUCCESS);
	dprintf(STDERR_FILENO, "%s", e.text);
	_exit(e.errnum ?: EIO);
}

void command_exec(const struct command_line *line, const int streams[AGENT_STREAMS], int error_pipe)
{
	const char *program = line->argv[0];
	struct user user;
	sigset_t none;
	struct err e;

	setsid();
	for (int fd = 0; fd < AGENT_STREAMS; fd++)
		dup2(streams[fd], fd);
	if (line->wants_terminal)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	if (line->is_builtin) /* with its signals still blocked */
		run_builtin(line);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (user_find(&user, line->user, &e) < 0 || switch_user_and_dir(line, &user, &e) < 0) {
		if (line->is_job)
			(void)!write(error_pipe, &e, sizeof(e));
		else
			dprintf(STDERR_FILENO, "wick: %s\n", e.text);
		_exit(EXIT_WICK_FAILED);
	}
	fd_drop(&error_pipe);
	defaults_limit_command();

	const bool has_network = getenv(AGENT_NETWORK);
	environ = line->env; /* the search uses the command's own PATH */
	if (has_network)
		trust_store_set_env();
	setenv("HOME", user.home, false);
	execvp(program, line->argv);

	int exit_code = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	dprintf(STDERR_FILENO, "wick: run %s in the sandbox: %s\n", program, strerror(errno));
	_exit(exit_code);
}
