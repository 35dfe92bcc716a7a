/* Joins a client to a server once they have switched protocols, as for a WebSocket. */
#pragma once

#include "service/core/lifecycle.h"
#include "service/http/connections.h"
#include "service/http/tls_socket.h"

struct splice {
	struct tls_socket links[2]; /* the client's, which is borrowed, and the server's */
	struct buffer unsent[2];    /* for each */
	struct connection *client;
	int client_socket; /* borrowed; under TLS, the first link only leads to the library */
	struct budget budget;
	struct stay stay;
	void *handle; /* for http_end_upgrade() */
};

/* Takes it, and all that it holds. */
void splice_start(struct splice *splice);
