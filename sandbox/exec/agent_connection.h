/* The host's side of the agent's protocol for one command, across any number of connections. */
#pragma once

#include "proto/agent.h"
#include "sandbox/exec/command.h"

enum link_state { LINK_DOWN, LINK_CONNECTING, LINK_AWAITING_HELLO, LINK_ATTACHING, LINK_UP };

struct agent_connection {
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
	struct agent_job_info job_info;
	bool has_exited;
	struct agent_exited exited;
	uint32_t features; /* known once the agent has said hello */

	bool is_for_jobs;
	struct buffer job_ends; /* a struct agent_job_end for each that the agent has told of */
};

/* Free the link whatever the result. */
must_check int agent_connection_init(struct agent_connection *link,
				     const struct command_spec *command, struct agent_window window,
				     struct err *e);
/* Makes one that has no command, for agent_connection_await_job(). */
void agent_connection_init_for_jobs(struct agent_connection *link, uint64_t identity);
/* Releases the command too, if the link is up. */
void agent_connection_free(struct agent_connection *link);

/* The link stays down if the socket takes no connection. */
void agent_connection_connect(struct agent_connection *link, const char *vsock_path);

/* A lost connection takes the link down, and is no error. A breach of the protocol is one. */
must_check int agent_connection_receive(struct agent_connection *link, struct err *e);
void agent_connection_send(struct agent_connection *link);

/* For a link that is up. The question is lost with the connection. */
void agent_connection_await_job(struct agent_connection *link, uint64_t id);
