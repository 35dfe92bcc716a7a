#include "guest/agent/network/tcp_relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/time.h>

#include <linux/vm_sockets.h>

#define RELAYS_MAX 1024 /* above the monitor's limit, so that the host refuses and says why */
#define CALL_TIMEOUT_S 60
#define PIECE (256 * KiB)

struct relay {
	struct relay_socket local, host;
	/* Of an inbound one, until it is connected. */
	struct agent_arrival arrival;
	size_t arrival_len;
	int family;
};

static size_t relay_count;
static uint64_t made;

size_t relays_open(void)
{
	return relay_count;
}

uint64_t relays_made(void)
{
	return made;
}

static void relay_end(struct relay *relay)
{
	relay_socket_close(&relay->local);
	relay_socket_close(&relay->host);
	free(relay);
	relay_count--;
}

static void serve(struct relay *relay, struct relay_socket *ready, struct relay_socket *other,
		  uint32_t events)
{
	static uint8_t piece[PIECE];

	wires_relay(ready, other, events, piece, sizeof(piece));
	if (wires_are_done(ready, other) || (ready->is_broken && other->is_broken))
		relay_end(relay);
}

static void on_local(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, local.socket);

	serve(relay, &relay->local, &relay->host, events);
}

static void on_host(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, host.socket);

	serve(relay, &relay->host, &relay->local, events);
}

static struct relay *relay_make(struct loop *loop, int local, int host)
{
	struct relay *relay = xzalloc(sizeof(*relay));

	relay->local.socket = watch_make(loop, local, on_local);
	relay->host.socket = watch_make(loop, host, on_host);
	made++;
	if (++relay_count <= RELAYS_MAX)
		return relay;
	relay_end(relay);
	return NULL;
}

int relay_call_host(struct relay_socket *wire, enum agent_purpose purpose, const char *host,
		    uint16_t port)
{
	const struct sockaddr_vm address = { AF_VSOCK, .svm_port = AGENT_OUTBOUND_PORT,
					     .svm_cid = VMADDR_CID_HOST };
	const struct timeval timeout = { CALL_TIMEOUT_S };
	struct agent_opening opening = { .version = AGENT_VERSION,
					 .purpose = purpose,
					 .port = port };
	const int fd = wire->socket.fd = socket(AF_VSOCK,
						SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 ||
	    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &timeout, sizeof(timeout)) <
		    0 ||
	    (connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 &&
	     errno != EINPROGRESS))
		return -1;
	(void)snprintf(opening.host, sizeof(opening.host), "%s", host);
	buffer_append(&wire->unsent, &opening, sizeof(opening));
	return watch_set(&wire->socket, EPOLLIN | EPOLLOUT);
}

void relay_outbound(struct loop *loop, int fd, const char *host, uint16_t port)
{
	struct relay *relay = relay_make(loop, fd, -1);

	if (relay && relay_call_host(&relay->host, AGENT_CONNECT, host, port) < 0)
		relay_end(relay);
}

static void on_connected(struct watch *watch, uint32_t events);

static int connect_locally(struct relay *relay, int family)
{
	const in_port_t port = htons(relay->arrival.port);
	const struct sockaddr_in v4 = { AF_INET, port, { htonl(INADDR_LOOPBACK) } };
	const struct sockaddr_in6 v6 = { AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	struct watch *local = &relay->local.socket;

	watch_close(local);
	relay->family = family;
	*local = watch_make(local->loop,
			    socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
			    on_connected);
	if (local->fd < 0)
		return -1;
	setsockopt(local->fd, SOL_TCP, TCP_NODELAY, &(int){ true }, sizeof(int));

	const int result = family == AF_INET ?
				   connect(local->fd, (const struct sockaddr *)&v4, sizeof(v4)) :
				   connect(local->fd, (const struct sockaddr *)&v6, sizeof(v6));
	return result < 0 && errno != EINPROGRESS ? -1 : watch_set(local, EPOLLOUT);
}

/* A server on "localhost" has bound either of its addresses. */
static void on_connected(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, local.socket);

	if (!(events & EPOLLERR)) {
		relay->local.socket.ready = on_local;
		relay->host.socket.ready = on_host;
		on_local(watch, events);
	} else if (relay->family == AF_INET6 || connect_locally(relay, AF_INET6) < 0) {
		relay_end(relay);
	}
}

static void on_arrival(struct watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, host.socket);

	relay->arrival_len += relay_socket_receive(&relay->host,
						   (uint8_t *)&relay->arrival + relay->arrival_len,
						   sizeof(relay->arrival) - relay->arrival_len);

	const bool is_whole = relay->arrival_len == sizeof(relay->arrival);
	relay_socket_watch(&relay->host, !is_whole);
	if (relay->host.has_ended || (is_whole && connect_locally(relay, AF_INET) < 0))
		relay_end(relay);
}

void relay_inbound(struct loop *loop, int fd)
{
	struct relay *relay = relay_make(loop, -1, fd);

	if (!relay)
		return;
	relay->host.socket.ready = on_arrival;
	on_arrival(&relay->host.socket, EPOLLIN);
}
