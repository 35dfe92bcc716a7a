/*
 * How a sandbox's keeper runs wick-egress. The proxy is started when a call waits, and leaves when
 * it has been idle for a while, so all that must outlast it is in the ledger.
 */
#pragma once

#include "base/util.h"

#define EGRESS_SERVE "serve"
/* Makes one: its certificate on standard output, and that with its key on EGRESS_KEY_FD. */
#define EGRESS_MAKE_CA "authority"
#define EGRESS_KEY_FD 3

enum {
	/*
	 * SOCK_SEQPACKET. Each message to the proxy passes a file with the sandbox's "network"
	 * object, and all but the first are answered with "{}" once they hold. Its other messages
	 * are objects for the audit trail. When the keeper stops sending, it reports and leaves.
	 */
	EGRESS_CONTROL_FD = 3,
	EGRESS_CALLS_FD, /* SOCK_SEQPACKET, of struct egress_call */
	EGRESS_USAGE_COUNTERS_FD,
	EGRESS_ENV_FD, /* NAME=VALUE of the user's environment, each ended by a NUL */
	EGRESS_CA_FD,
	EGRESS_FD_COUNT,
};

#define EGRESS_REPORT_MAX (64 * KiB)
#define EGRESS_CONNECTIONS_USUAL 256

/* Besides the secrets. */
#define EGRESS_ENV \
	"https_proxy", "HTTPS_PROXY", "http_proxy", "no_proxy", "NO_PROXY", "SSL_CERT_FILE"
#define EGRESS_USUAL_ROOTS "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"

/*
 * The monitor sends only the first member, with the guest's stream. For a published port the keeper
 * sends both, with a connection to the monitor's vsock socket and then the client's.
 */
struct egress_call {
	uint32_t vsock_port;
	uint32_t host_port;
};
