#include "cli/foreground.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "cli/print.h"
#include "sandbox/exec/session.h"
#include "sandbox/network/denials.h"

/* A signal that our caller had us ignore, as nohup does, stays ignored. */
int attend_signals(struct err *e)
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

	int fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	return fd < 0 ? fail_errno(e, "watch for signals") : fd;
}

static void tell_of_limit(const struct record *record, const struct options *options,
			  const struct exec_result *result)
{
	if (result->how == EXEC_TIMED_OUT)
		say("the command ran for %g s and was ended; raise --timeout", options->timeout_s);
	else if (result->how == EXEC_OUTPUT_LIMIT)
		say("the command printed over %" PRIu64 " bytes and was ended; raise --max-output",
		    options->output_max);
	else if (result->limit == AGENT_PROCESSES)
		say("the command wanted over %u processes and was ended; raise --max-processes",
		    record->limits.processes);
	else if (result->limit == AGENT_MEMORY)
		say("the command ran out of the sandbox's %u MiB of memory; raise --memory",
		    record->size.memory_mib);
	else if (result->limit == AGENT_DISK)
		say("the command failed with the sandbox's disk of %u MiB full; raise --disk",
		    record->size.disk_mib);
}

struct exec_request attend_request(const struct command_spec *command,
				   const struct options *options, int signal_fd)
{
	return (struct exec_request){
		.command = command,
		.fds = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO },
		.signal_fd = signal_fd,
		.is_from_user = true,
		.timeout_ns =
			options->timeout_s > 0 ? (uint64_t)(options->timeout_s * NS_PER_S) + 1 : 0,
		.output_max = options->output_max,
	};
}

int attend_command(struct record *record, struct exec_request request,
		   const struct options *options, char *const *labels, struct exec_result *result,
		   struct err *e)
{
	struct termios saved, raw;
	/* The guest's terminal does the echoing and the signals, so ours must pass every key on. */
	const bool goes_raw = request.command->wants_terminal &&
			      tcgetattr(STDIN_FILENO, &saved) == 0;

	if (goes_raw) {
		raw = saved;
		cfmakeraw(&raw);
		tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	}

	const uint64_t mark = denials_cursor(record);
	const int status = visit_exec(record, &request, labels, result, e);
	if (goes_raw)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	denials_print(record, mark, STDERR_FILENO);
	if (status == 0)
		tell_of_limit(record, options, result);
	return status;
}
