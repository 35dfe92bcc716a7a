/*
 * Shares the process's connection slots. A connection that serves a tenant's request is protected.
 * Any other may use a free slot, and is closed when a new connection needs that slot.
 */
#pragma once

#include <sys/socket.h>

#include "service/util.h"

struct http_server;

/* 10,240, or less if the limit on open files is low. */
size_t connections_max(void);
/* From now on, closes each connection soon after its credential has been revoked. */
must_check int connections_watch(struct http_server *server, struct err *e);

/* Borrows @socket until connection_remove(). If no slot is free, closes another connection. */
struct connection *connection_add(int socket, const struct sockaddr *peer);
void connection_remove(struct connection *connection);
/* The connection is then closed only if @credential, which may be NULL, is revoked. */
void connection_protect(struct connection *connection, const char *credential);
/* Counts the connection against the limit of a sandbox's public ports. */
must_check int connection_count_public(struct connection *connection, const char *sandbox,
				       struct err *e);
/* Undoes both, at a request's end. */
void connection_release(struct connection *connection);
/* Makes the connection the last from its address to be displaced. */
void connection_touch(struct connection *connection);

/*
 * Guards slow work that a hang-up does not end, such as reading the bucket. A closed connection
 * holds its thread meanwhile, so only a few unprotected connections may do such work at once.
 */
struct slow_work {
	bool is_counted;
};

must_check int slow_work_begin(struct slow_work *work, const struct connection *connection,
			       struct err *e);
void slow_work_end(struct slow_work *work);
#define scoped_slow_work scoped(slow_work_end) struct slow_work
