/*
 * How the members of a fleet authenticate each other. All derive one TLS key from the master key,
 * and a client accepts only that. Inside the connection it then shows a token that is derived
 * likewise.
 */
#pragma once

#include "service/http/upstream.h"

#define TOKEN_HEADER FLEET_HEADER "Token"

must_check int peer_auth_open(struct err *e);
/* Returns the certificate and key that a node serves with, as PEM. */
const char *peer_auth_identity(void);
const char *peer_auth_token(void);

/* Returns once the other end has proved that it has the key. */
must_check int peer_auth_connect(struct tls_socket *sock, const char *address, struct err *e);
