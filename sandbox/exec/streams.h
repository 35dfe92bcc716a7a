/*
 * A command whose streams the caller moves itself, for a server with a thread for each client.
 * A failure has the guest's errno; or EHOSTDOWN if the sandbox does not answer, ETIMEDOUT, or
 * ECANCELED.
 */
#pragma once

#include "sandbox/exec/session.h"

struct talk {
	/* The caller may set these. */
	struct pollfd cancel; /* whose events end the talk */
	uint64_t deadline;    /* on the monotonic clock; or 0 */

	struct record record;
	struct visit *visit;
	struct exec *exec;
	struct agent_connection *link;
	struct channel records;
	bool is_over;
};

#define TALK_INIT { .cancel.fd = -1 }

/* Borrows the record's folder. Without @labels it stays out of the audit trail. */
must_check int talk_open(struct talk *talk, const struct record *record,
			 const struct command_spec *command, char *const *labels, struct err *e);
/* Kills a command that still runs, and leaves a tap's job. The talk can be opened again. */
void talk_close(struct talk *talk);
#define scoped_talk scoped(talk_close) struct talk

/* Waits for one event, at most until @until, which may be 0. Returns 1 once it is over. */
must_check int talk_wait(struct talk *talk, uint64_t until, struct err *e);

/* The rest is for builtins, and taps that do not follow. Their failure becomes the error. */

must_check int talk_send(struct talk *talk, const void *bytes, size_t len, struct err *e);
/* Appends some output. Returns 0 at its end, or at @until, when the talk is not over. */
must_check ssize_t talk_receive(struct talk *talk, struct buffer *to, size_t most, uint64_t until,
				struct err *e);
/* The same for the next AGENT_RECORD. Returns 1 if there is one. */
must_check int talk_receive_record(struct talk *talk, struct message *record, uint64_t until,
				   struct err *e);
/* Ends the input, and collects the rest of the output, which must fit in @most bytes. */
must_check int talk_finish(struct talk *talk, struct buffer *to, size_t most, struct err *e);

/* Waits until a tap has its job, whose pid is then in link->tapped. */
must_check int talk_await_job(struct talk *talk, struct err *e);
