/* Relays TCP connections between the guest and the host's proxy, over vsock. */
#pragma once

#include "base/net/relay_socket.h"
#include "proto/agent.h"

/* These take @fd, and the relay frees itself. @host is a name or an address. */
void tcp_relay_outbound(struct loop *loop, int fd, const char *host, uint16_t port);
void tcp_relay_inbound(struct loop *loop, int fd);

/* Connects the unopened @proxy socket to the host, and queues the struct agent_outbound_header. */
must_check int tcp_relay_call_proxy(struct relay_socket *proxy, enum agent_purpose purpose,
				    const char *host, uint16_t port);

void tcp_relay_get_stats(struct agent_stats *stats);
