#include "api/signals.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "api/exit_report.h"
#include "api/metrics_sink.h"
#include "base/child.h"
#include "base/thread.h"
#include "seccomp/install.h"
#include "vmm/console.h"

#define SENT_BY_SECCOMP 1 /* SYS_SECCOMP, which glibc's headers lack */

static const struct {
	int signal, exit_code;
	struct metric *count;
	const char *meaning;
} fatal[] = {
	{ SIGSYS, 2, NULL, "got SIGSYS" },
	{ SIGBUS, 149, &metrics.signals.sigbus,
	  "got SIGBUS; check that no memory file or disk layer was cut short, and that huge pages "
	  "are left" },
	{ SIGSEGV, 150, &metrics.signals.sigsegv, "got SIGSEGV" },
	{ SIGXFSZ, 151, &metrics.signals.sigxfsz, "got SIGXFSZ; raise the limit on file size" },
	{ SIGXCPU, 154, &metrics.signals.sigxcpu, "got SIGXCPU; raise the limit on CPU time" },
	{ SIGHUP, 156, &metrics.signals.sighup, "got SIGHUP" },
	{ SIGILL, 157, &metrics.signals.sigill, "got SIGILL" },
};

static const struct vmm *watched;

/* The handlers take no lock and allocate nothing, since they may have interrupted either. */
static _Noreturn void die_of_signal(int exit_code, const char *what, const char *detail)
{
	const char *parts[] = { "Error: thread '", thread_name(), "' ", what, detail, "\n" };
	char line[256], *at = line;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		at = mempcpy(at, parts[i], strnlen(parts[i], line + sizeof(line) - at));
	console_restore();
	metrics_sink_flush_last();
	exit_report_write("signal", exit_code, watched);
	(void)!write(STDERR_FILENO, line, at - line);
	_exit(exit_code);
}

static void on_fatal(int signal, siginfo_t *info, void *context)
{
	if (signal == SIGSYS && info->si_code == SENT_BY_SECCOMP) {
		metric_count(&metrics.seccomp.num_faults);
		die_of_signal(148, "made a system call that its seccomp filter forbids: ",
			      seccomp_syscall_name(info->si_syscall));
	}
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++) {
		if (fatal[i].signal != signal)
			continue;
		if (fatal[i].count)
			metric_count(fatal[i].count);
		die_of_signal(fatal[i].exit_code, fatal[i].meaning, "");
	}
}

static void on_broken_pipe(int signal)
{
	metric_count(&metrics.signals.sigpipe);
}

static void on_stop(int signal)
{
	console_restore();
	_exit(128 + signal);
}

void signals_install(const struct vmm *vmm, bool ignores_termination)
{
	const struct sigaction action = { .sa_sigaction = on_fatal, .sa_flags = SA_SIGINFO };
	sigset_t none;

	watched = vmm;
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++) {
		if (fatal[i].signal != SIGHUP || !ignores_termination)
			sigaction(fatal[i].signal, &action, NULL);
	}
	sigaction(SIGPIPE,
		  &(struct sigaction){ .sa_handler = on_broken_pipe, .sa_flags = SA_RESTART },
		  NULL);

	if (ignores_termination) {
		child_ignore_termination();
	} else if (isatty(STDIN_FILENO) || getpid() == 1) {
		/* The default action would leave a terminal raw, and does nothing to a PID 1. */
		sigaction(SIGTERM, &(struct sigaction){ .sa_handler = on_stop }, NULL);
		sigaction(SIGINT, &(struct sigaction){ .sa_handler = on_stop }, NULL);
	}

	/* A blocked signal is inherited, and a vCPU that cannot be kicked cannot be paused. */
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}
