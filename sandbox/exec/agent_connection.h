/* The host's side of the agent's protocol for one command, across any number of sockets. */
#pragma once

#include <poll.h>

#include "sandbox/exec.h"

struct agent_connection {
	enum connection_state {
		CONNECTION_DOWN,
		CONNECTION_CONNECTING,
		CONNECTION_AWAITING_HELLO,
		CONNECTION_ATTACHING,
		CONNECTION_UP,
	} state;
	int fd;
	struct channel channel;
	uint64_t id, identity;
	uint32_t features;     /* known once the agent has said hello */
	struct buffer start;   /* the START message, until the agent is known to have it */
	struct buffer mounts;  /* what follows struct agent_sync */
	struct buffer signals; /* every signal so far, a byte each */
	size_t signals_sent;
	struct agent_window window;
	bool has_terminal, window_is_due;
	struct stream_sender input;
	struct stream_receiver outputs[2];
	struct agent_job_info job_info;
	bool has_exited;
	struct agent_exited exited;
	bool is_for_jobs;
	struct buffer job_ends; /* a struct agent_job_end for each that the agent has reported */
};

/* @start has the id, the window, and any limit or release. Free the connection in any case. */
must_check int agent_connection_init(struct agent_connection *agent,
				     const struct command_spec *command, struct agent_start start,
				     struct err *e);
/* Makes a connection without a command, for agent_connection_await_job(). */
void agent_connection_init_for_jobs(struct agent_connection *agent, uint64_t identity);
/* Has the agent kill and forget the command, if the connection is up, and then disconnects. */
void agent_connection_release(struct agent_connection *agent);
/* Releases the command too. */
void agent_connection_free(struct agent_connection *agent);

/* The connection stays down if the socket refuses. */
void agent_connection_connect(struct agent_connection *agent, const char *vsock_path);
/* A lost socket only takes the connection down. A breach of the protocol is an error. */
must_check int agent_connection_receive(struct agent_connection *agent, struct err *e);
void agent_connection_send(struct agent_connection *agent);
/* Asks for a job's end, on a connection that is up. The question is lost with the socket. */
void agent_connection_await_job(struct agent_connection *agent, uint64_t id);

static inline short agent_connection_events(const struct agent_connection *agent)
{
	return POLLIN | (agent->channel.output.len ? POLLOUT : 0);
}
