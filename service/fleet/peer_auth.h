/*
 * How the members of a fleet know each other. All derive one TLS key from the master key, and a
 * caller accepts only that. Inside the connection it then shows a token that is derived likewise.
 */
#pragma once

#include "service/http/request.h"
#include "service/http/tls_socket.h"

#define TOKEN_HEADER FLEET_HEADER "Token"

must_check int peer_auth_open(struct err *e);
/* For a node to serve with: a certificate and its key, as PEM. */
const char *peer_auth_identity(void);
const char *peer_auth_token(void);

/* Returns once the other end has proved itself. */
must_check int peer_auth_connect(struct tls_socket *sock, const char *address, struct err *e);
