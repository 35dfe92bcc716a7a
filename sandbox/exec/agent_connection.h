/* The host's side of the agent's protocol for one command, across any number of connections. */
#pragma once

#include "proto/agent.h"
#include "sandbox/exec/command.h"

enum link_state { LINK_DOWN, LINK_CONNECTING, LINK_AWAITING_HELLO, LINK_ATTACHING, LINK_UP };

struct agent_link {
	enum link_state state;
	int fd;
	struct channel channel;

	uint64_t id, identity;
	struct buffer start;   /* the START message, until the agent is known to have it */
	struct buffer signals; /* every one so far, a byte each */
	size_t signals_sent;
	struct agent_window window;
	bool has_terminal, window_is_due;

	struct stream_sender input;
	struct stream_receiver outputs[2];
	struct agent_tapped tapped;
	bool has_exited;
	struct agent_exited exited;
	uint32_t features; /* known once the agent has said hello */

	bool is_for_jobs;
	struct buffer job_ends; /* a struct agent_job_end for each that the agent has told of */
};

/* Free the link whatever the result. */
must_check int agent_link_init(struct agent_link *link, const struct command_spec *command,
			       struct agent_window window, struct err *e);
/* Makes one that has no command, for agent_link_await_job(). */
void agent_link_init_for_jobs(struct agent_link *link, uint64_t identity);
/* Releases the command too, if the link is up. */
void agent_link_free(struct agent_link *link);

/* The link stays down if the socket takes no connection. */
void agent_link_connect(struct agent_link *link, const char *vsock_path);

/* A lost connection takes the link down, and is no error. A breach of the protocol is one. */
must_check int agent_link_receive(struct agent_link *link, struct err *e);
void agent_link_send(struct agent_link *link);

/* For a link that is up. The question is lost with the connection. */
void agent_link_await_job(struct agent_link *link, uint64_t id);
