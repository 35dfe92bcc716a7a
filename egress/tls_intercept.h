/* Makes the two TLS sessions of an intercepted connection. Both work on memory buffers. */
#pragma once

#include <openssl/ssl.h>

#include "proto/host_pattern.h"

/* Opens the host's root certificates. These and the CA in @ca_fd are read on first use. */
void tls_prepare(int ca_fd);

/* The server poses as @host to the guest, and the client verifies the real @host. NULL: failed. */
SSL *tls_new_server(const struct host *host, struct err *e);
SSL *tls_new_client(const struct host *host, struct err *e);
