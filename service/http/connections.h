/*
 * The clients' connections. One that serves a tenant's request is protected. Any other may use
 * the room that is free, and is closed when a new one needs it.
 */
#pragma once

#include <sys/socket.h>

#include "service/util.h"

struct connection;

/* 10,240, or less if the limit on open files is low. */
size_t connections_max(void);

/* Borrows @socket until connection_remove(). If there is no room, closes another connection. */
struct connection *connection_add(int socket, const struct sockaddr *peer);
void connection_remove(struct connection *connection);

/* It is closed only if @credential, which may be NULL, is revoked. */
void connection_protect(struct connection *connection, const char *credential);
/* Counts it as one to a public port of the sandbox. Fails with 429. */
must_check int connection_count_public(struct connection *connection, const char *sandbox,
				       struct err *e);
/* Undoes both, at a request's end. */
void connection_release(struct connection *connection);
/* Makes it the last of its address's to be closed for room. */
void connection_touch(struct connection *connection);

/*
 * Comes before slow work that a hang-up does not end, such as reading the bucket. A closed
 * connection holds its thread meanwhile, so only a few that are not protected may do any at once.
 * Fails with 503.
 */
struct slow_work {
	bool is_counted;
};

must_check int slow_work_begin(struct slow_work *work, const struct connection *connection,
			       struct err *e);
void slow_work_end(struct slow_work *work);
#define scoped_slow_work scoped(slow_work_end) struct slow_work

/* From now on, closes each connection soon after its credential has been revoked. */
typedef bool revoked_fn(const char *credential);
must_check int connections_watch(revoked_fn *is_revoked, struct err *e);
