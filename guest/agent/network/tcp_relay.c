#include "guest/agent/network/tcp_relay.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/time.h>

#include <linux/vm_sockets.h>

#include "proto/address.h"

#define RELAYS_MAX 1024 /* above the host's limit, whose refusal says why */
#define CONNECT_TIMEOUT_S 60
#define CHUNK_SIZE (256 * KiB)

struct relay {
	struct relay_socket local, host;
	/* For an inbound connection, until the local socket is connected. */
	struct agent_inbound_header header;
	size_t header_len;
	int family;
};

static size_t relay_count;
static uint64_t total_relays;

void tcp_relay_get_stats(struct agent_stats *stats)
{
	stats->connections_open = relay_count;
	stats->connections_made = total_relays;
}

static void relay_free(struct relay *relay)
{
	relay_socket_close(&relay->local);
	relay_socket_close(&relay->host);
	free(relay);
	relay_count--;
}

static void handle_events(struct relay *relay, struct relay_socket *ready,
			  struct relay_socket *other, uint32_t events)
{
	static uint8_t chunk[CHUNK_SIZE];

	relay_forward(ready, other, events, chunk, sizeof(chunk));
	if (relay_is_done(ready, other) || (ready->is_broken && other->is_broken))
		relay_free(relay);
}

static void on_local(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, local.socket);

	handle_events(relay, &relay->local, &relay->host, events);
}

static void on_host(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, host.socket);

	handle_events(relay, &relay->host, &relay->local, events);
}

static struct relay *relay_new(struct loop *loop, int local, int host)
{
	struct relay *relay = xzalloc(sizeof(*relay));

	relay->local.socket = watch_make(loop, local, on_local);
	relay->host.socket = watch_make(loop, host, on_host);
	total_relays++;
	if (++relay_count <= RELAYS_MAX)
		return relay;
	relay_free(relay);
	return NULL;
}

int tcp_relay_call_proxy(struct relay_socket *proxy, enum agent_purpose purpose, const char *host,
			 uint16_t port)
{
	const struct sockaddr_vm address = { AF_VSOCK, .svm_port = AGENT_OUTBOUND_PORT,
					     .svm_cid = VMADDR_CID_HOST };
	const struct timeval timeout = { CONNECT_TIMEOUT_S };
	struct agent_outbound_header opening = { .version = AGENT_VERSION,
						 .purpose = purpose,
						 .port = port };
	const int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	proxy->socket.fd = fd;
	if (fd < 0 ||
	    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &timeout, sizeof(timeout)) <
		    0 ||
	    (connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 &&
	     errno != EINPROGRESS))
		return -1;
	(void)snprintf(opening.host, sizeof(opening.host), "%s", host);
	buffer_append(&proxy->unsent, &opening, sizeof(opening));
	return watch_set(&proxy->socket, EPOLLIN | EPOLLOUT);
}

void tcp_relay_outbound(struct loop *loop, int fd, const char *host, uint16_t port)
{
	struct relay *relay = relay_new(loop, fd, -1);

	if (relay && tcp_relay_call_proxy(&relay->host, AGENT_CONNECT, host, port) < 0)
		relay_free(relay);
}

static void on_connected(struct watch *watch, uint32_t events);

static int connect_locally(struct relay *relay, int family)
{
	struct watch *local = &relay->local.socket;
	struct address loopback;
	union socket_address to;

	(void)!address_parse(&loopback, family == AF_INET ? "127.0.0.1" : "::1");
	watch_close(local);
	relay->family = family;

	const socklen_t len = address_to_socket(&loopback, relay->header.port, &to);
	const int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	*local = watch_make(local->loop, fd, on_connected);
	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){ true }, sizeof(int));
	if (connect(fd, &to.any, len) < 0 && errno != EINPROGRESS)
		return -1;
	return watch_set(local, EPOLLOUT);
}

/* A server on "localhost" may have bound either loopback address, so IPv6 is tried next. */
static void on_connected(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, local.socket);

	if (!(events & EPOLLERR)) {
		relay->local.socket.ready = on_local;
		relay->host.socket.ready = on_host;
		on_local(watch, events);
	} else if (relay->family == AF_INET6 || connect_locally(relay, AF_INET6) < 0) {
		relay_free(relay);
	}
}

static void on_header(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, host.socket);

	relay->header_len += relay_socket_receive(&relay->host,
						  (uint8_t *)&relay->header + relay->header_len,
						  sizeof(relay->header) - relay->header_len);

	const bool is_whole = relay->header_len == sizeof(relay->header);
	relay_socket_watch(&relay->host, !is_whole);
	if (relay->host.has_ended || (is_whole && connect_locally(relay, AF_INET) < 0))
		relay_free(relay);
}

void tcp_relay_inbound(struct loop *loop, int fd)
{
	struct relay *relay = relay_new(loop, -1, fd);

	if (!relay)
		return;
	relay->host.socket.ready = on_header;
	on_header(&relay->host.socket, EPOLLIN);
}
