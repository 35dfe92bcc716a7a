/* wick-agent: the guest's PID 1. It runs commands for the host, over vsock. */
#include <signal.h>
#include <stdio.h>
#include <sys/reboot.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "guest/agent/boot.h"
#include "guest/agent/clone_refresh.h"
#include "guest/agent/command.h"
#include "guest/agent/network/network.h"
#include "guest/agent/session.h"
#include "guest/agent/vsock_listener.h"

static bool asks_to_stop(uint32_t signal)
{
	/* BusyBox's halt, poweroff and reboot send these to init, as does Ctrl-Alt-Del. */
	return signal == SIGUSR1 || signal == SIGUSR2 || signal == SIGTERM || signal == SIGINT;
}

static void on_signal(struct watch *watch, uint32_t events)
{
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof(info)) == sizeof(info) && asks_to_stop(info.ssi_signo)) {
		sync();
		reboot(info.ssi_signo == SIGTERM ? RB_AUTOBOOT : RB_POWER_OFF);
	}
	commands_reap();
}

static int watch_signals(struct watch *watch, struct loop *loop, struct err *e)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	*watch = watch_make(loop, signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC), on_signal);
	if (watch->fd < 0 || watch_set(watch, EPOLLIN) < 0)
		return fail_errno(e, "watch for signals");
	return 0;
}

/* Returns only after a failure. */
static int run(struct err *e)
{
	struct vsock_listener listener = { .on_connection = session_start };
	struct watch signals;
	struct loop loop;

	if (boot_guest(e) < 0 || clone_refresh_init(e) < 0 || loop_init(&loop, e) < 0 ||
	    watch_signals(&signals, &loop, e) < 0)
		return -1;
	if (getenv(AGENT_NETWORK) && network_start(&loop, e) < 0)
		return -1;
	if (vsock_listen(&listener, &loop, AGENT_PORT, e) < 0)
		return -1;
	cgroups_prepare(&loop);
	loop_run(&loop);
}

int main(void)
{
	struct err e;

	if (getpid() != 1) {
		(void)fputs("wick-agent: this is the init of a Wick guest; boot it as an initrd\n",
			    stderr);
		return 1;
	}
	run(&e);
	(void)fprintf(stderr, "wick-agent: %s\n", e.text);
	tcdrain(STDERR_FILENO);
	return reboot(RB_POWER_OFF);
}
