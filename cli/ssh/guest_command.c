#include "cli/ssh/guest_command.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/thread.h"
#include "cli/foreground.h"
#include "cli/print.h"
#include "cli/ssh/guest_programs.h"
#include "proto/ssh_helper.h"

#define RSYNC "rsync"
#define RSYNC_SERVER RSYNC " --server "

struct guest_command guest_command_make(struct sandbox *sandbox, const char *user)
{
	return (struct guest_command){ .sandbox = sandbox,
				       .user = user,
				       .stdio = -1,
				       .errors = -1,
				       .signals = -1,
				       .thread_stdio = -1,
				       .thread_errors = -1,
				       .thread_signals = -1 };
}

static bool is_action(const struct guest_command *command, const char *action)
{
	return strcmp(command->action, action) == 0;
}

static struct command_spec make_spec(const struct guest_command *command, char *const *argv)
{
	return (struct command_spec){ .argv = argv,
				      .env = (char **)command->env.bytes,
				      .user = command->user };
}

/* Has the command use the host's rsync, if it starts rsync's server and the image has none. */
static int substitute_rsync(struct guest_command *command, char *helper,
			    const struct cancellation *cancellation, struct err *e)
{
	char **line = &command->arguments[0];
	char *const argv[] = { helper, SSH_HELPER_FIND, RSYNC, NULL };
	const struct command_spec find = make_spec(command, argv);

	if (!is_action(command, SSH_HELPER_EXEC) ||
	    strncmp(*line, RSYNC_SERVER, strlen(RSYNC_SERVER)) != 0)
		return 0;

	scoped_exec *session = exec_open(command->sandbox, &find, cancellation, e);
	scoped_buffer output = { 0 };
	if (!session)
		return -1;
	/* Any other failure is left for the command itself to report. */
	if (exec_finish(session, &output, 0, e) == 0 || e->errnum != ENOENT)
		return 0;

	scoped_heap char *rsync = provide_rsync(command->sandbox, cancellation, e);
	scoped_heap char *original = *line;
	*line = rsync ? xasprintf("%s%s", rsync, original + strlen(RSYNC)) : NULL;
	return rsync ? 0 : -1;
}

static int execute(struct guest_command *command, const struct exec_io *io,
		   struct exec_result *result, struct err *e)
{
	const struct cancellation cancellation = { .fd = io->signal_fd, .events = POLLHUP };
	/* Each command checks for it, since the guest may have booted again. */
	scoped_heap char *helper = provide_helper(command->sandbox, &cancellation, e);
	scoped_buffer argv = { 0 };

	if (!helper || substitute_rsync(command, helper, &cancellation, e) < 0)
		return -1;
	buffer_append_pointer(&argv, helper);
	if (!sandbox_workdir(command->sandbox) && !is_action(command, SSH_HELPER_CONNECT))
		buffer_append_pointer(&argv, SSH_HELPER_HOME);
	buffer_append_pointer(&argv, command->action);
	buffer_append(&argv, command->arguments, sizeof(command->arguments));
	buffer_append_pointer(&argv, NULL);

	struct command_spec spec = make_spec(command, (char **)argv.bytes);
	spec.wants_terminal = command->wants_terminal;
	spec.window = command->window;
	return sandbox_exec(command->sandbox, &spec, io, result, e);
}

static void *run(void *argument)
{
	struct guest_command *command = argument;
	scoped_fd errors = command->thread_errors, stdio = command->thread_stdio;
	scoped_fd signals = command->thread_signals;
	const struct exec_io io = { .fds = { stdio, stdio, errors },
				    .has_sockets = true,
				    .signal_fd = signals };
	const uint64_t cursor = sandbox_denials_cursor(command->sandbox);
	struct exec_result result;
	struct err e;
	const int status = execute(command, &io, &result, &e);

	fcntl(errors, F_SETFL, 0); /* the messages below wait for room */
	if (is_action(command, SSH_HELPER_EXEC))
		sandbox_print_denials(command->sandbox, cursor, errors);
	if (status < 0)
		say_to(errors, "%s", e.text);
	else
		foreground_explain_limit(command->sandbox, &io, &result, errors);
	command->exit_status = status < 0 ? EXIT_WICK_FAILED : exec_result_status(&result);
	return NULL;
}

static int open_sockets(int *ours, int *threads)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	*ours = ends[0];
	*threads = ends[1];
	return 0;
}

static void close_sockets(struct guest_command *command)
{
	fd_drop(&command->stdio);
	fd_drop(&command->errors);
	fd_drop(&command->signals);
}

static int start_thread(struct guest_command *command, struct err *e)
{
	if (open_sockets(&command->stdio, &command->thread_stdio) < 0 ||
	    open_sockets(&command->errors, &command->thread_errors) < 0 ||
	    open_sockets(&command->signals, &command->thread_signals) < 0)
		return fail_errno(e, "make sockets for a command");
	return thread_start(&command->thread, run, command, e);
}

int guest_command_start(struct guest_command *command, const char *action, const char *first,
			const char *second, struct err *e)
{
	command->action = action;
	command->arguments[0] = first ? xstrdup(first) : NULL;
	command->arguments[1] = second ? xstrdup(second) : NULL;
	buffer_append_pointer(&command->env, NULL);
	if (start_thread(command, e) == 0)
		return 0;
	close_sockets(command);
	fd_drop(&command->thread_stdio);
	fd_drop(&command->thread_errors);
	fd_drop(&command->thread_signals);
	return -1;
}

static void send_signal(struct guest_command *command, const struct signalfd_siginfo *info)
{
	if (command->signals >= 0)
		(void)!write(command->signals, info, sizeof(*info));
}

void guest_command_signal(struct guest_command *command, int signal)
{
	send_signal(command, &(struct signalfd_siginfo){ .ssi_signo = signal });
}

void guest_command_resize(struct guest_command *command, struct agent_window window)
{
	struct signalfd_siginfo info = { .ssi_signo = SIGWINCH };

	if (!command->action)
		command->window = window;
	memcpy(&info.ssi_int, &window, sizeof(window));
	send_signal(command, &info);
}

void guest_command_kill(struct guest_command *command)
{
	fd_drop(&command->signals);
}

void guest_command_break_output(struct guest_command *command)
{
	if (command->stdio >= 0)
		shutdown(command->stdio, SHUT_RD);
}

void guest_command_join(struct guest_command *command)
{
	pthread_join(command->thread, NULL);
	fd_drop(&command->errors);
	fd_drop(&command->signals);
}

void guest_command_free(struct guest_command *command)
{
	char **env = (char **)command->env.bytes;

	close_sockets(command);
	for (size_t i = 0; i < command->env.len / sizeof(*env); i++)
		free(env[i]);
	buffer_free(&command->env);
	for (size_t i = 0; i < ARRAY_SIZE(command->arguments); i++)
		free(command->arguments[i]);
}
