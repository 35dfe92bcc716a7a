/*
 * How the members of a fleet know each other. All derive one TLS key from the master key, and a
 * caller accepts only that. Inside the connection it then shows a token that is derived likewise.
 */
#pragma once

#include "service/http/request.h"
#include "service/http/tls_socket.h"

#define TOKEN_HEADER FLEET_HEADER "Token"

must_check int trust_open(struct err *e);
/* For a node to serve with: a certificate and its key, as PEM. */
const char *trust_identity(void);
const char *trust_token(void);

/* Returns once the other end has proved itself. */
must_check int trust_connect(struct link *link, const char *address, struct err *e);
