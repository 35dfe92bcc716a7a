/* A session runs one command from its start to its end, across pauses and lost connections. */
#pragma once

#include "base/loop.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/agent_connection.h"

enum { POLL_AGENT = AGENT_STREAMS, POLL_INTERRUPTION, POLL_MEANWHILE, POLL_COUNT };

/* One of the descriptors that a command is joined to. */
struct endpoint {
	int fd, reopened;
	size_t step; /* how much can be moved without blocking once poll() says so */
};

struct exec_session {
	struct stream_digest digests[AGENT_STREAMS];
	struct record record; /* borrows its folder */
	struct agent_connection agent;
	uint64_t command_id;
	int keeper;  /* a connection that ends when the guest stops */
	int monitor; /* borrowed, and used instead if this process is the keeper; or -1 */
	struct loop *meanwhile;
	int command_lock;
	bool is_attachment, follows_job;

	/* A session has either a cancellation and a caller who moves its bytes, or descriptors. */
	const struct cancellation *cancellation;
	struct channel records;
	struct exec_io io;
	struct endpoint endpoints[AGENT_STREAMS];
	uint64_t output_left;
	int stop_requests;

	uint64_t began, deadline, next_dial, last_contact, paused_at;
	uint64_t next_space_check; /* or UINT64_MAX */
	bool is_killing, is_over;
	struct exec_result result;
	struct buffer error_text; /* the start of a standard error that nobody else has taken */

	json_t *labels; /* once its start is in the audit trail */
	int job_file;	/* while the end of the job that it starts is ours to record */
};

/* What only the keeper gives, for its own builtins. They take no lock. */
struct keeper_exec {
	int monitor;		/* hangs up when the monitor ends */
	uint64_t releases;	/* the id of a command to kill and forget first; or 0 */
	struct loop *meanwhile; /* is turned during the wait, as the guest depends on it; or NULL */
};

/* For a @command that has its defaults. Give @cancellation or @io. @keeper may be NULL. */
struct exec_session *session_open(const struct record *record, const struct command_spec *command,
				  const struct cancellation *cancellation, const struct exec_io *io,
				  const struct keeper_exec *keeper, struct err *e);
/* Waits until the session is over. */
must_check int session_run(struct exec_session *session, struct err *e);
/* Releases the command, and puts its end, or any @failure, in the audit trail. */
struct exec_result session_close(struct exec_session *session, const struct err *failure);
/* Only the first cause counts. A command that the agent cannot be told about is left as it is. */
void session_kill(struct exec_session *session, enum exec_end how, int code);
/* Adds bytes to their stream's digest, and those of standard error to the error text. */
void session_observe(struct exec_session *session, int stream, const struct iov_cursor *bytes);
/* Fails, with the reason, unless a builtin that has ended has succeeded. */
must_check int session_check_success(struct exec_session *session, struct err *e);

/* descriptor_io.c moves the streams and signals of a session that has descriptors. */
void descriptors_open(struct exec_session *session);
/* The size of the first descriptor that is a terminal, if the command wants a terminal. */
struct agent_window descriptors_window(const struct exec_session *session);
/* Sets the streams' entries and POLL_INTERRUPTION, for the two functions that follow. */
void descriptors_choose_events(struct exec_session *session, struct pollfd *fds);
must_check int descriptors_read(struct exec_session *session, const struct pollfd *fds,
				struct err *e);
must_check int descriptors_write(struct exec_session *session, const struct pollfd *fds,
				 struct err *e);

/* These are in audit_events.c. The first also refuses a command that holds a secret's value. */
must_check int audit_command_start(struct exec_session *session, const struct command_spec *command,
				   struct err *e);
void audit_command_end(struct exec_session *session, const struct exec_result *result,
		       const struct err *failure);

static inline struct ring *session_output(struct exec_session *session, int stream)
{
	return &session->agent.outputs[stream - AGENT_STDOUT].ring;
}
