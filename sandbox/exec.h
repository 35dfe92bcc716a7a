/* Runs a command through a guest's agent. Nothing that the agent says is trusted. */
#pragma once

#include <poll.h>

#include "sandbox/exec/agent_connection.h"

enum presence { GUEST_IS_GONE = -1, GUEST_RUNS, GUEST_IS_PAUSED };

struct exec_guest {
	const char *vsock_path; /* the monitor's socket */
	uint64_t identity;
	/* Asked before each attempt to connect. Fills in the error for a guest that is gone. */
	enum presence (*find_presence)(void *context, struct err *e);
	void *context;
	/* Whether its writes wait for space on the host. If so, our user is told once. Or NULL. */
	bool (*waits_for_space)(void *context);
};

struct exec_request {
	const struct command_spec *command;
	int fds[AGENT_STREAMS]; /* borrowed; -1 stands for /dev/null */
	bool is_manual;		/* so it has exec_write() and exec_read() in their place */
	/*
	 * Gives a struct signalfd_siginfo for each signal to pass on; or -1. Its end, or a failed
	 * read, abandons the command. SIGWINCH may bring the window in ssi_int.
	 */
	int signal_fd;
	bool is_from_user;	   /* whose third SIGINT or SIGTERM abandons it too */
	bool fails_if_writes_wait; /* with ENOSPC */
	uint64_t timeout_ns;	   /* or 0. Time that the guest is paused does not count */
	uint64_t output_max;	   /* of both streams together; or 0 */
	/* Sees the bytes that are read from or written to @fds; or NULL. */
	void (*tap)(void *context, int stream, const void *bytes, size_t len);
	void *context;
};

struct exec_result {
	enum exec_end {
		EXEC_EXITED,
		EXEC_KILLED, /* by the signal in code */
		/* We end it for the other reasons. */
		EXEC_TIMED_OUT,
		EXEC_OUTPUT_LIMIT,
		EXEC_ABANDONED, /* for the signal in code */
	} how;
	int code;
	uint64_t duration_ns;
	bool is_released; /* or the agent may still have it */
	/* These are the guest's word. */
	enum agent_limit limit;
	uint64_t peak_memory;
};

/* Waits for an agent that is still booting. */
must_check int exec_command(const struct exec_guest *guest, const struct exec_request *request,
			    struct exec_result *result, struct err *e);

/* The same in steps. @guest and @request must last. End it whatever the result. */
struct exec;
must_check int exec_begin(struct exec **exec, const struct exec_guest *guest,
			  const struct exec_request *request, struct err *e);
/* Waits for one event, or @other's. Returns 1 once the command is over and its output taken. */
must_check int exec_turn(struct exec *exec, struct pollfd *other, int timeout_ms, struct err *e);
/* Releases the command. */
struct exec_result exec_end(struct exec *exec);
/* Holds once it is over. */
const struct exec_result *exec_outcome(const struct exec *exec);

/* These return how much they have moved. */
size_t exec_write(struct exec *exec, const void *bytes, size_t len);
size_t exec_read(struct exec *exec, int stream, struct buffer *to, size_t most);
struct agent_connection *exec_link(struct exec *exec);
