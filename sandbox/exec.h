/*
 * Runs commands in a sandbox, through its agent. Nothing that the agent says is trusted.
 *
 * sandbox_exec() joins a command to descriptors, and returns when it has ended. With exec_open()
 * the caller moves the bytes itself. Any number of commands can run in a sandbox at once, but only
 * one thread may use a session at a time, and the sandbox must stay open while the session is.
 */
#pragma once

#include <jansson.h>

#include "base/err.h"
#include "proto/agent.h"

#define EXIT_TIMED_OUT 124
#define EXIT_WICK_FAILED 125

struct sandbox;

/* The lists end with NULL. A program gets the sandbox's defaults for what is left out. */
struct command_spec {
	char *const *argv;
	char *const *env; /* NAME=VALUE; or NULL */
	const char *user, *dir;
	bool is_builtin;      /* one of proto/agent.h's, which gets no defaults */
	bool uses_entrypoint; /* as `docker run` does, with the image's command if @argv is empty */
	const char *entrypoint; /* replaces the image's, and "" drops it; or NULL */
	/*
	 * Sets USER, LOGNAME and E2B's variables. @dir may be relative to the user's home, where
	 * any but the sandbox's default user starts.
	 */
	bool is_login;
	bool wants_terminal;
	struct agent_window window; /* zero: that of our own terminal */
	const struct agent_attachment
		*job;	      /* starts a job with @argv, or attaches to one; or NULL */
	const char *job_note; /* is kept with a new job, for whoever lists it */
	char *const *labels;  /* KEY=VALUE, for the audit trail; or NULL */
	bool skips_audit;
};

/* The argv that runs @script in a login shell, of Bash if there is one. */
#define SHELL_ARGV(script)                                                           \
	((char *[]){ "/bin/sh", "-c",                                                \
		     "[ -x /bin/bash ] && exec /bin/bash -l -c \"$0\"; eval \"$0\"", \
		     (char *)(script), NULL })

struct exec_result {
	enum exec_end {
		EXEC_EXITED,
		EXEC_KILLED, /* by the signal in code */
		/* The host ends it for the other reasons. */
		EXEC_TIMED_OUT,
		EXEC_OUTPUT_LIMIT,
		EXEC_ABANDONED, /* for the signal in code */
	} how;
	int code;
	uint64_t duration_ns;
	/* These two are the guest's word. */
	enum agent_limit limit;
	uint64_t peak_memory;
};

/* One word, such as "exited" or "memory". */
const char *exec_result_reason(const struct exec_result *result);
/* As a shell would give it. */
int exec_result_status(const struct exec_result *result);
/* What `--result` writes. If @failure is not NULL, the result is not looked at. */
json_t *exec_result_json(const struct exec_result *result, const struct err *failure);

struct exec_io {
	int fds[AGENT_STREAMS]; /* borrowed; -1 stands for /dev/null */
	bool has_sockets; /* they are non-blocking sockets, and get the end of standard output */
	/*
	 * Gives a struct signalfd_siginfo for each signal to pass on; or -1. Its end, or a failed
	 * read, abandons the command. SIGWINCH may bring the window in ssi_int.
	 */
	int signal_fd;
	bool is_from_user;	   /* whose third SIGINT or SIGTERM abandons it too */
	bool fails_if_writes_wait; /* with ENOSPC, when the store's disk is nearly full */
	uint64_t timeout_ns;	   /* or 0. Time that the guest is paused does not count */
	uint64_t output_max;	   /* of both streams together; or 0 */
	/* Gets the output that has no descriptor; or NULL. */
	void (*on_output)(void *context, const void *bytes, size_t len);
	void *context;
};

/* Waits for an agent that is still booting, and waits out a pause. */
must_check int sandbox_exec(struct sandbox *sandbox, const struct command_spec *command,
			    const struct exec_io *io, struct exec_result *result, struct err *e);

/* What ends a session's waits. Its owner may change it between calls. A zeroed one ends none. */
struct cancellation {
	int fd;
	short events;	   /* of @fd, which give ERR_CANCELLED */
	uint64_t deadline; /* on the monotonic clock, which gives ERR_TIMED_OUT */
};

/* A session fails with ERR_UNREACHABLE if the sandbox is paused or does not answer. */
struct exec_session;
/* Borrows @cancellation, which may be NULL. */
struct exec_session *exec_open(struct sandbox *sandbox, const struct command_spec *command,
			       const struct cancellation *cancellation, struct err *e);
/* Kills a command that still runs, but leaves a job running. Sets the pointer to NULL. */
void exec_close(struct exec_session **session);
#define scoped_exec scoped(exec_close) struct exec_session

/* Waits for one event, at most until @until unless that is 0. Returns exec_is_over(), or -1. */
must_check int exec_wait(struct exec_session *session, uint64_t until, struct err *e);
/* Whether the command has ended, and all its output has been read. */
bool exec_is_over(const struct exec_session *session);
/* How the command has ended; or NULL while it runs. Some output may still be unread. */
const struct exec_result *exec_result(const struct exec_session *session);
/* The job that the session is attached to. Its pid is 0 until exec_await_job() has returned. */
struct agent_job_info exec_job(const struct exec_session *session);
/* These never wait. exec_read() appends up to @max bytes, and returns how many. */
size_t exec_read(struct exec_session *session, int stream, struct buffer *to, size_t max);
void exec_end_input(struct exec_session *session);
void exec_signal(struct exec_session *session, int signal);

/*
 * The rest is for builtins, and for attachments that do not follow their job. A failure of the
 * command becomes an error with ERR_GUEST, and with its standard error as the text.
 */
must_check int exec_send(struct exec_session *session, const void *bytes, size_t len,
			 struct err *e);
/* Appends some standard output. Returns 0 at its end, or at @until, when it is not yet over. */
must_check ssize_t exec_receive(struct exec_session *session, struct buffer *to, size_t max,
				uint64_t until, struct err *e);
/* The same for the next AGENT_RECORD. Returns 1 if there is one. */
must_check int exec_receive_record(struct exec_session *session, struct message *record,
				   uint64_t until, struct err *e);
/* Ends the input and collects the remaining output. Over @max bytes give ERR_TOO_LARGE. */
must_check int exec_finish(struct exec_session *session, struct buffer *to, size_t max,
			   struct err *e);
must_check int exec_await_job(struct exec_session *session, struct err *e);
