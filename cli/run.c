/* wick run */
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <termios.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/steps.h"
#include "sandbox/image.h"

#define EXIT_TIMED_OUT 124

static const char help[] =
	"Usage: wick run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"Run a command in a fresh microVM. Nothing that it writes outlives it.\n"
	"\n"
	"  --image NAME           start from this image, and pull it if the store lacks it\n"
	"  --template NAME        start from this template (default: the built-in BusyBox)\n"
	"  --cpus N               vCPUs, 1 to 32 (default 1)\n"
	"  --memory MIB           RAM, from 64 (default 256)\n"
	"  --disk MIB             the whole disk, with the image (default 10240)\n"
	"  --timeout S            end the command after this many seconds (default 0: never)\n"
	"  -e, --env NAME[=VALUE] set a variable, or pass on the host's; repeatable\n"
	"  -u, --user USER[:GROUP]\n"
	"  -w, --workdir FOLDER\n"
	"  --entrypoint PROGRAM   replace the image's; '' drops it\n"
	"  -t, --tty              give the command a terminal\n"
	"  -i, --interactive      accepted; standard input is always passed on\n"
	"  --timings              print how long each step took, on standard error\n"
	"\n"
	"The exit status is the command's; 124 on time-out; 125 when Wick failed;\n"
	"126 if the command cannot be run; 127 if it was not found; 128+N after signal N.\n";

/* A signal that our caller had us ignore, as nohup does, stays ignored. */
static int catch_signals(struct err *e)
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

/* The guest's terminal does the echoing and the signals, so ours must pass every key on. */
static int exec_from_terminal(struct sandbox *sandbox, const struct exec_request *request,
			      struct exec_result *result, struct err *e)
{
	struct termios saved, raw;

	if (!request->command->wants_terminal || tcgetattr(STDIN_FILENO, &saved) < 0)
		return sandbox_exec(sandbox, request, result, e);
	raw = saved;
	cfmakeraw(&raw);
	tcsetattr(STDIN_FILENO, TCSANOW, &raw);

	const int status = sandbox_exec(sandbox, request, result, e);
	tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	return status;
}

static int open_origin(struct origin *origin, const struct options *options, struct err *e)
{
	const char *image = options->text[OPTION_IMAGE], *template = options->text[OPTION_TEMPLATE];

	if (image && template)
		return fail(e, "a template has its own image; give --image or --template");
	if (!image && !template && !options->operand_count && !options->text[OPTION_ENTRYPOINT])
		return fail(e, "there is no command to run; give one after '--'");
	return template ? origin_open(origin, ORIGIN_TEMPLATE, template, e) :
			  image_obtain(origin, image, e);
}

static int run_in_clone(const struct options *options, struct exec_result *result, struct err *e)
{
	const struct command_spec given = {
		.arguments = options->operands,
		.variables = options->variables,
		.user = options->text[OPTION_USER],
		.folder = options->text[OPTION_WORKDIR],
		.wants_terminal = options->text[OPTION_TTY] != NULL,
	};
	scoped_origin origin = ORIGIN_INIT;
	scoped_command command = { 0 };
	scoped_sandbox sandbox = SANDBOX_INIT;
	struct steps steps;

	if (open_origin(&origin, options, e) < 0 ||
	    command_make(&command, &given, options->text[OPTION_ENTRYPOINT], origin.settings, e) <
		    0)
		return -1;
	steps_begin(&steps, options->text[OPTION_TIMINGS]);
	if (snapshot_clone(&sandbox, &origin, snapshot_size(&origin, options->size),
			   &steps.progress, e) < 0)
		return -1;

	scoped_fd signal_fd = catch_signals(e);
	const double timeout_s = options->timeout_s;
	const struct exec_request request = {
		.command = &command.spec,
		.fds = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO },
		.signal_fd = signal_fd,
		.timeout_ns = timeout_s > 0 ? (uint64_t)(timeout_s * NS_PER_S) + 1 : 0,
	};
	if (signal_fd < 0 || exec_from_terminal(&sandbox, &request, result, e) < 0)
		return -1;
	steps_note(&steps, "command");
	return 0;
}

static int run(const struct options *options, struct err *e)
{
	struct exec_result result;

	if (run_in_clone(options, &result, e) < 0)
		return -1;
	if (result.how == EXEC_TIMED_OUT) {
		(void)fprintf(stderr,
			      "wick: the command ran for %g s and was ended; raise --timeout\n",
			      options->timeout_s);
		return EXIT_TIMED_OUT;
	}
	return result.how == EXEC_EXITED ? result.code : 128 + result.code;
}

const struct subcommand run_command = {
	.name = "run",
	.summary = "run a command in a fresh sandbox",
	.help = help,
	.options = BIT(OPTION_IMAGE) | BIT(OPTION_TEMPLATE) | SIZE_OPTIONS | SETTING_OPTIONS |
		   BIT(OPTION_TIMEOUT) | BIT(OPTION_ENTRYPOINT) | BIT(OPTION_TTY) |
		   BIT(OPTION_INTERACTIVE) | BIT(OPTION_TIMINGS),
	.operands_max = SIZE_MAX,
	.takes_command = true,
	.needs_kvm = true,
	.run = run,
};
