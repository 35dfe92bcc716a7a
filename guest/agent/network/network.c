#include "guest/agent/network/network.h"

#include <arpa/inet.h>
#include <string.h>

#include "guest/agent/boot.h"
#include "guest/agent/network/dns_server.h"
#include "guest/agent/network/tcp_redirect.h"
#include "guest/agent/network/tcp_relay.h"

static void on_outbound(struct watch *watch, uint32_t events)
{
	const int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	char text[INET6_ADDRSTRLEN];
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} to = { 0 };

	if (fd < 0)
		return;
	getsockname(fd, &to.any, &(socklen_t){ sizeof(to) });
	if (to.any.sa_family == AF_INET)
		relay_outbound(watch->loop, fd,
			       names_find(to.v4.sin_addr) ?:
				       inet_ntop(AF_INET, &to.v4.sin_addr, text, sizeof(text)),
			       ntohs(to.v4.sin_port));
	else
		relay_outbound(watch->loop, fd,
			       inet_ntop(AF_INET6, &to.v6.sin6_addr, text, sizeof(text)),
			       ntohs(to.v6.sin6_port));
}

static void on_inbound(struct watch *watch, uint32_t events)
{
	const int fd = system_accept_host(watch->fd);

	if (fd >= 0)
		relay_inbound(watch->loop, fd);
}

int network_start(struct loop *loop, struct err *e)
{
	static const int families[] = { AF_INET, AF_INET6 };
	static struct watch outbound[ARRAY_SIZE(families)], inbound;

	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		outbound[i] = watch_make(loop, redirect_tcp(families[i], e), on_outbound);
		if (outbound[i].fd < 0)
			return -1;
		if (watch_set(&outbound[i], EPOLLIN) < 0)
			return fail_errno(e, "watch for connections");
	}
	inbound = watch_make(loop, -1, on_inbound);
	return system_listen_for_host(&inbound, AGENT_INBOUND_PORT, e) ?: names_serve(loop, e);
}
