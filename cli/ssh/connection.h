/* One SSH connection to a sandbox, with all its channels. */
#pragma once

#include "base/list.h"
#include "cli/ssh/libssh.h"
#include "sandbox/sandbox.h"

#define CHANNELS_MAX (AGENT_COMMANDS_MAX / 2)

struct connection {
	ssh_session session;
	struct sandbox *sandbox;
	int watch;  /* from sandbox_watch(); or -1 */
	char *user; /* NULL for the sandbox's own */
	struct list channels;
	size_t channel_count;
};

/* Takes over after the key exchange. Returns when the client has gone and its commands have ended.
 */
must_check int connection_serve(ssh_session session, struct sandbox *sandbox, struct err *e);
/* This is in requests.c. It takes the request. */
void connection_answer(struct connection *connection, ssh_message request);
