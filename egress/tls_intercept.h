/* Both halves of a TLS connection that the proxy terminates. Each works on buffers in memory. */
#pragma once

#include <openssl/ssl.h>

#include "proto/host_pattern.h"

/* Opens the host's roots. They, and the authority in @authority_fd, are read on first use. */
void tls_prepare(int authority_fd);

/* These return NULL on failure. The second verifies the real server. */
SSL *tls_pose_as(const struct host *host, struct err *e);
SSL *tls_reach(const struct host *host, struct err *e);
