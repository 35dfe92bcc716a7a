#include "guest/agent/network/network.h"

#include "guest/agent/network/dns_server.h"
#include "guest/agent/network/tcp_redirect.h"
#include "guest/agent/network/tcp_relay.h"
#include "guest/agent/vsock_listener.h"
#include "proto/address.h"

static void on_outbound(struct watch *watch, uint32_t events)
{
	const int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	char text[INET6_ADDRSTRLEN];
	union socket_address to = { 0 };

	if (fd < 0)
		return;
	getsockname(fd, &to.any, &(socklen_t){ sizeof(to) });

	const struct address address = address_of_socket(&to.any);
	const bool is_v4 = to.any.sa_family == AF_INET;
	const char *name = is_v4 ? dns_server_find_name(to.v4.sin_addr) : NULL;
	tcp_relay_outbound(watch->loop, fd, name ?: address_format(&address, text),
			   ntohs(is_v4 ? to.v4.sin_port : to.v6.sin6_port));
}

int network_start(struct loop *loop, struct err *e)
{
	static const int families[] = { AF_INET, AF_INET6 };
	static struct watch outbound[ARRAY_SIZE(families)];
	static struct vsock_listener inbound = { .on_connection = tcp_relay_inbound };

	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		outbound[i] = watch_make(loop, tcp_redirect(families[i], e), on_outbound);
		if (outbound[i].fd < 0)
			return -1;
		if (watch_set(&outbound[i], EPOLLIN) < 0)
			return fail_errno(e, "watch for connections");
	}
	if (vsock_listen(&inbound, loop, AGENT_INBOUND_PORT, e) < 0)
		return -1;
	return dns_server_start(loop, e);
}
