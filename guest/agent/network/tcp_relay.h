/* Carries a TCP connection in the guest over vsock, in both directions. */
#pragma once

#include "base/relay_socket.h"
#include "proto/agent.h"

/* These take @fd, and the relay frees itself. @host is a name or an address. */
void relay_outbound(struct loop *loop, int fd, const char *host, uint16_t port);
void relay_inbound(struct loop *loop, int fd);

/* Begins a call to the host on a wire without a descriptor. Its opening goes with the first flush.
 */
must_check int relay_call_host(struct relay_socket *wire, enum agent_purpose purpose,
			       const char *host, uint16_t port);

size_t relays_open(void);
uint64_t relays_made(void);
