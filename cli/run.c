/* wick run */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>

#include "base/fd.h"
#include "base/kvm_device.h"
#include "cli/commands.h"
#include "sandbox/template.h"

#define EXIT_TIMED_OUT 124
#define CPUS_MAX 32
#define MEMORY_MIB_MIN 64
#define MEMORY_MIB_MAX (1024 * 1024)
#define TIMEOUT_S_MAX (366 * 24 * 3600)

static const char help[] =
	"Usage: wick run [OPTION]... -- COMMAND [ARGUMENT]...\n"
	"Run a command in a fresh microVM. Nothing that it writes outlives it.\n"
	"\n"
	"  --cpus N      vCPUs, 1 to 32 (default 1)\n"
	"  --memory MIB  RAM, from 64 (default 256)\n"
	"  --timeout S   end the command after this many seconds (default 0: never)\n"
	"  --timings     print how long each step took, on standard error\n"
	"\n"
	"The exit status is the command's; 124 on time-out; 125 when Wick failed;\n"
	"126 if the command cannot be run; 127 if it was not found; 128+N after signal N.\n";

struct run {
	struct sandbox_size size;
	double timeout_s;
	bool timings, help;
	char **arguments;
	uint64_t step_began;
};

static int parse_count(const char *flag, uint32_t min, uint32_t max, uint32_t *out, struct err *e)
{
	uint64_t value;

	if (!parse_u64(optarg, strlen(optarg), max, &value) || value < min)
		return fail(e, "%s '%s' is invalid; give a whole number from %u to %u", flag,
			    optarg, min, max);
	*out = value;
	return 0;
}

static int parse_timeout(double *out, struct err *e)
{
	char *end;

	*out = strtod(optarg, &end);
	if (end == optarg || *end || !(*out >= 0 && *out <= TIMEOUT_S_MAX))
		return fail(e, "--timeout '%s' is invalid; give seconds, from 0 to %d", optarg,
			    TIMEOUT_S_MAX);
	return 0;
}

static int parse_option(struct run *run, int option, const char *as_given, struct err *e)
{
	switch (option) {
	case 'c':
		return parse_count("--cpus", 1, CPUS_MAX, &run->size.cpus, e);
	case 'm':
		return parse_count("--memory", MEMORY_MIB_MIN, MEMORY_MIB_MAX,
				   &run->size.memory_mib, e);
	case 't':
		return parse_timeout(&run->timeout_s, e);
	case 'T':
		run->timings = true;
		return 0;
	case 'h':
		run->help = true;
		return 0;
	case ':':
		return fail(e, "%s has no value; put one after it", as_given);
	default:
		return fail(e, "unknown option '%s'; see 'wick run --help'", as_given);
	}
}

static int parse(struct run *run, int argc, char **argv, struct err *e)
{
	static const struct option options[] = {
		{ "cpus", required_argument, NULL, 'c' },
		{ "memory", required_argument, NULL, 'm' },
		{ "timeout", required_argument, NULL, 't' },
		{ "timings", no_argument, NULL, 'T' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};

	for (int at = optind, option; (option = getopt_long(argc, argv, "+:h", options, NULL)) >= 0;
	     at = optind) {
		if (parse_option(run, option, argv[at], e) < 0)
			return -1;
	}
	run->arguments = argv + optind;
	if (!run->help && !*run->arguments)
		return fail(e, "there is no command to run; give one after '--'");
	return 0;
}

static void on_building(void *context)
{
	if (isatty(STDERR_FILENO))
		(void)fputs("wick: booting the built-in image and saving it, once\n", stderr);
}

static void on_step_done(void *context, const char *step)
{
	struct run *run = context;
	const uint64_t now = monotonic_ns();

	if (run->timings)
		(void)fprintf(stderr, "wick: %-8s %9.1f ms\n", step,
			      (double)(now - run->step_began) / NS_PER_MS);
	run->step_began = now;
}

/* A signal that our caller had us ignore, as nohup does, stays ignored. */
static int catch_signals(struct err *e)
{
	static const int passed_on[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };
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

static int run_in_clone(struct run *run, struct exec_result *result, struct err *e)
{
	const struct progress progress = { on_building, on_step_done, run };
	scoped_sandbox sandbox = SANDBOX_INIT;

	if (template_clone(&sandbox, run->size, &progress, e) < 0)
		return -1;

	scoped_fd signal_fd = catch_signals(e);
	const struct exec_request request = {
		.arguments = run->arguments,
		.fds = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO },
		.signal_fd = signal_fd,
		.timeout_ns = run->timeout_s > 0 ? (uint64_t)(run->timeout_s * NS_PER_S) + 1 : 0,
	};
	if (signal_fd < 0 || sandbox_exec(&sandbox, &request, result, e) < 0)
		return -1;
	on_step_done(run, "command");
	return 0;
}

int run_main(int argc, char **argv)
{
	struct run run = { .size = { .cpus = 1, .memory_mib = 256 }, .step_began = monotonic_ns() };
	struct exec_result result;
	struct err e;

	if (parse(&run, argc, argv, &e) < 0)
		return report(&e);
	if (run.help)
		return fputs(help, stdout) < 0;

	/* The monitor would say the same, but only after a folder had been made for nothing. */
	scoped_fd kvm_fd = kvm_device_open(&e);
	if (kvm_fd < 0 || run_in_clone(&run, &result, &e) < 0)
		return report(&e);
	if (result.how == EXEC_TIMED_OUT) {
		(void)fprintf(stderr,
			      "wick: the command ran for %g s and was ended; raise --timeout\n",
			      run.timeout_s);
		return EXIT_TIMED_OUT;
	}
	return result.how == EXEC_EXITED ? result.code : 128 + result.code;
}
