/* Joins a client to a guest once they have switched protocols, as for a WebSocket. */
#pragma once

#include "service/life.h"

struct splice {
	int sockets[2];		 /* the client's, which is borrowed, and the guest's */
	struct buffer unsent[2]; /* for each */
	struct stay stay;
	void *handle; /* for http_end_upgrade() */
};

/* Takes it, and all that it holds. */
void splice_start(struct splice *splice);
