#include "cli/foreground.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "cli/print.h"

/* A signal that our caller had us ignore, as nohup does, stays ignored. */
int foreground_open(const struct options *options, struct exec_io *io, struct err *e)
{
	static const int passed_on[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
					 SIGUSR1, SIGUSR2, SIGWINCH };
	const struct sigaction ignore = { .sa_handler = SIG_IGN };
	struct sigaction old;
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++) {
		if (sigaction(passed_on[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
			sigaddset(&set, passed_on[i]);
	}
	sigprocmask(SIG_BLOCK, &set, NULL);
	sigaction(SIGPIPE, &ignore, NULL);
	sigaction(SIGTTIN, &ignore, NULL);
	*io = (struct exec_io){
		.fds = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO },
		.signal_fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC),
		.is_from_user = true,
		/* Rounded up, so that a tiny timeout does not become none. */
		.timeout_ns = (uint64_t)(options->timeout_s * NS_PER_S) + (options->timeout_s > 0),
		.output_max = options->numbers[OPTION_MAX_OUTPUT],
	};
	return io->signal_fd < 0 ? fail_errno(e, "watch for signals") : io->signal_fd;
}

void foreground_explain_limit(struct sandbox *sandbox, const struct exec_io *io,
			      const struct exec_result *result, int fd)
{
	if (result->how == EXEC_TIMED_OUT)
		say_to(fd, "the command ran for %g s and was ended; raise --timeout",
		       (double)(io->timeout_ns - 1) / NS_PER_S);
	else if (result->how == EXEC_OUTPUT_LIMIT)
		say_to(fd,
		       "the command printed over %" PRIu64
		       " bytes and was ended; raise --max-output",
		       io->output_max);
	else if (result->limit == AGENT_PROCESSES)
		say_to(fd,
		       "the command wanted over %u processes and was ended; raise --max-processes",
		       sandbox_limits(sandbox).processes);
	else if (result->limit == AGENT_MEMORY)
		say_to(fd, "the command ran out of the sandbox's %u MiB of memory; raise --memory",
		       sandbox_size(sandbox).memory_mib);
	else if (result->limit == AGENT_DISK)
		say_to(fd,
		       "the command failed with the sandbox's disk of %u MiB full; raise --disk",
		       sandbox_size(sandbox).disk_mib);
}

int foreground_run(struct sandbox *sandbox, const struct command_spec *command,
		   const struct exec_io *io, struct exec_result *result, struct err *e)
{
	struct termios saved, raw;
	/* The guest's terminal does the echoing and the signals, so ours must pass every key on. */
	const bool goes_raw = command->wants_terminal && tcgetattr(STDIN_FILENO, &saved) == 0;
	const uint64_t cursor = sandbox_denials_cursor(sandbox);

	if (goes_raw) {
		raw = saved;
		cfmakeraw(&raw);
		tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	}

	const int status = sandbox_exec(sandbox, command, io, result, e);
	if (goes_raw)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	sandbox_print_denials(sandbox, cursor, STDERR_FILENO);
	if (status == 0)
		foreground_explain_limit(sandbox, io, result, STDERR_FILENO);
	return status;
}
