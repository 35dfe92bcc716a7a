/* Serves calls with libmicrohttpd. */
#pragma once

#include "service/http/request.h"

/* What is served: a lone service, a fleet's node, or its gateway. */
struct front {
	request_fn *admit;	/* once the head has come; sets the route */
	request_fn *answer;	/* once the body has */
	revoked_fn *is_revoked; /* of a call's credential */
	/* These may be NULL. */
	void (*add_to_failure)(struct request *req);
	const char *identity; /* a certificate and its key, in place of the settings' files */
};

/* Returns the socket of settings.listen, and sets settings.address. */
int http_listen(struct err *e);
must_check int http_start(int listener, struct front front, struct err *e);
size_t http_calls_open(void);
/* Ends what a call's upgrade() has taken over. */
void http_end_upgrade(void *handle);

/* Of ADDRESS:PORT; or NULL. */
struct addrinfo *address_resolve(const char *address);
void addresses_drop(struct addrinfo **addresses);
#define scoped_addresses scoped(addresses_drop) struct addrinfo
