/*
 * The names that a request's Host may have. Any web page can make its own name resolve to
 * 127.0.0.1 (DNS rebinding) and then read from a server there, but its Host gives it away.
 */
#pragma once

#include <sys/socket.h>

#include "service/util.h"

/* Checks the settings. Any Host is allowed if they name none and @listening is not on loopback. */
must_check int allowed_hosts_open(const struct sockaddr *listening, struct err *e);
/* Also allows the names in the server's certificate. */
void allowed_hosts_add_certificate(const char *pem);
/* Fails with 403. @host is the header's value, or NULL. */
must_check int allowed_hosts_check(const char *host, struct err *e);
