#include "api/signals.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "api/end_report.h"
#include "base/thread.h"
#include "seccomp/install.h"
#include "vmm/console.h"

#define SENT_BY_SECCOMP 1 /* SYS_SECCOMP, which glibc's headers lack */

static const struct {
	int signal, exit_code;
	const char *meaning;
} fatal[] = {
	{ SIGSYS, 2, "got SIGSYS" },
	{ SIGBUS, 149, "got SIGBUS; check that no memory file or disk layer was cut short" },
	{ SIGSEGV, 150, "got SIGSEGV" },
	{ SIGXFSZ, 151, "got SIGXFSZ; raise the limit on file size" },
	{ SIGXCPU, 154, "got SIGXCPU; raise the limit on CPU time" },
	{ SIGHUP, 156, "got SIGHUP" },
	{ SIGILL, 157, "got SIGILL" },
};

static const struct vmm *watched;

/* The handlers take no lock and allocate nothing, since they may have interrupted either. */
static _Noreturn void end(int exit_code, const char *what, const char *detail)
{
	const char *parts[] = { "Error: thread '", thread_name(), "' ", what, detail, "\n" };
	char line[256], *at = line;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		at = mempcpy(at, parts[i], strnlen(parts[i], line + sizeof(line) - at));
	console_restore();
	end_report_write("signal", exit_code, watched);

	ssize_t ignored = write(STDERR_FILENO, line, at - line);
	(void)ignored;
	_exit(exit_code);
}

static void on_fatal(int signal, siginfo_t *info, void *context)
{
	if (signal == SIGSYS && info->si_code == SENT_BY_SECCOMP)
		end(148, "made a system call that its seccomp filter forbids: ",
		    seccomp_syscall_name(info->si_syscall));
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++) {
		if (fatal[i].signal == signal)
			end(fatal[i].exit_code, fatal[i].meaning, "");
	}
}

static void on_stop(int signal)
{
	console_restore();
	_exit(128 + signal);
}

void signals_install(const struct vmm *vmm)
{
	const struct sigaction action = { .sa_sigaction = on_fatal, .sa_flags = SA_SIGINFO };
	sigset_t none;

	watched = vmm;
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		sigaction(fatal[i].signal, &action, NULL);
	sigaction(SIGPIPE, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL);

	/* Otherwise these two kill at once, which would leave a terminal raw. */
	if (isatty(STDIN_FILENO)) {
		sigaction(SIGTERM, &(struct sigaction){ .sa_handler = on_stop }, NULL);
		sigaction(SIGINT, &(struct sigaction){ .sa_handler = on_stop }, NULL);
	}

	/* A blocked signal is inherited, and a vCPU that cannot be kicked cannot be paused. */
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}
