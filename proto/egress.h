/*
 * How a sandbox's keeper runs wick-egress. The proxy starts when a connection waits, and exits when
 * it has been idle for a while, so all state that must outlast it is in the usage counters.
 */
#pragma once

#include "base/util.h"

#define EGRESS_SERVE "serve"
/* Makes a CA. Writes its certificate to standard output, and that and its key to EGRESS_KEY_FD. */
#define EGRESS_MAKE_CA "authority"
#define EGRESS_KEY_FD 3

enum {
	/*
	 * SOCK_SEQPACKET. Each message to the proxy passes a file with the sandbox's "network"
	 * object. The proxy answers all but the first with "{}" once the rules apply. Its other
	 * messages are audit events. When the keeper stops sending, the proxy reports its
	 * connections and exits.
	 */
	EGRESS_CONTROL_FD = 3,
	EGRESS_CALLS_FD, /* SOCK_SEQPACKET, of struct egress_call */
	EGRESS_USAGE_COUNTERS_FD,
	EGRESS_ENV_FD, /* the user's environment, as NUL-terminated NAME=VALUE */
	EGRESS_CA_FD,
	EGRESS_FD_COUNT,
};

#define EGRESS_REPORT_MAX (64 * KiB)
#define EGRESS_CONNECTIONS_DEFAULT 256

/* The variables that the proxy gets besides the secrets. */
#define EGRESS_ENV \
	"https_proxy", "HTTPS_PROXY", "http_proxy", "no_proxy", "NO_PROXY", "SSL_CERT_FILE"
#define EGRESS_USUAL_ROOTS "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"

/*
 * A new connection. The monitor sends only vsock_port, and passes the guest's stream. For a
 * published port, the keeper sends both members, and passes a connection to the monitor's vsock
 * socket and then the client's connection.
 */
struct egress_call {
	uint32_t vsock_port;
	uint32_t host_port;
};
