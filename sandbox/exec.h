/* Runs a command through a guest's agent. Nothing that the agent says is trusted. */
#pragma once

#include "agent/protocol.h"
#include "sandbox/command.h"
#include "sandbox/monitor.h"

struct exec_request {
	const struct command_spec *command;
	int fds[AGENT_STREAMS]; /* borrowed; -1 stands for /dev/null */
	int signal_fd;		/* a signalfd whose signals are passed on, or -1 */
	uint64_t timeout_ns;	/* or 0 */
};

struct exec_result {
	enum {
		EXEC_EXITED,
		EXEC_KILLED, /* by the signal in code */
		EXEC_TIMED_OUT,
		EXEC_ABANDONED, /* by us, for the signal in code; the command may still run */
	} how;
	int code;
};

/* @vsock_path is the monitor's vsock socket. Waits for an agent that is still booting. */
must_check int exec_command(struct monitor *monitor, const char *vsock_path,
			    const struct exec_request *request, struct exec_result *result,
			    struct err *e);
