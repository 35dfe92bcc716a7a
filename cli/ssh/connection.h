/* One SSH connection to a sandbox, with all its channels. */
#pragma once

#include "base/list.h"
#include "cli/ssh/libssh.h"
#include "sandbox/sandbox.h"

#define CHANNELS_MAX (AGENT_COMMANDS_MAX / 2)

struct connection {
	ssh_session session;
	struct sandbox *sandbox;
	char *user; /* NULL for the sandbox's own */
	struct list channels;
	size_t channel_count;
};

/* Takes over after the key exchange. Returns when the client has gone and its commands have ended.
 */
void connection_serve(ssh_session session, struct sandbox *sandbox);
/* This is in requests.c. It takes the request. */
void connection_answer(struct connection *connection, ssh_message request);
