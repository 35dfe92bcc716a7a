#include "sandbox/keeper/port_listeners.h"

#include <netinet/tcp.h>

#include "base/fd.h"
#include "base/list.h"
#include "base/net/unix_socket.h"
#include "proto/network_rule.h"
#include "sandbox/keeper/client.h"

#define KEEPALIVE_IDLE_S 60

struct port {
	struct list in_all;
	struct proxy *proxy;
	struct watch listener;
	struct publication publication;
};

static struct list ports = { .next = &ports, .prev = &ports };

static void on_client(struct watch *watch, uint32_t events)
{
	const struct port *port = container_of(watch, struct port, listener);
	scoped_heap char *path = path_at_fd(port->proxy->record->dir, KEEPER_VSOCK);
	struct err ignored;
	scoped_fd client = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (client < 0)
		return;

	scoped_fd vsock = unix_connect(path, &ignored);
	if (vsock >= 0)
		proxy_add_client(port->proxy, client, port->publication.outside.port, vsock);
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static int listen_on(struct target *outside, struct err *e)
{
	char text[TARGET_TEXT_SIZE];
	union socket_address address;
	socklen_t len = address_to_socket(&outside->host.address, outside->port, &address);
	scoped_fd fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0) {
		set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
		set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
		set_option(fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
		set_option(fd, SOL_TCP, TCP_NODELAY, true);
		set_option(fd, SOL_IPV6, IPV6_V6ONLY, true);
	}
	if (fd < 0 || bind(fd, &address.any, len) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, &address.any, &len) < 0) {
		(void)fail_errno(e, "publish on %s", target_format(outside, text));
		return advise(e, "choose another address or port; 0 takes any free one");
	}
	outside->port = ntohs(address.v4.sin_port); /* where IPv6 has it too */
	return fd_take(&fd);
}

static bool is_described_by(const struct port *port, json_t *text)
{
	scoped_heap char *own = publication_format(&port->publication);

	return strcmp(own, json_string_value(text) ?: "") == 0;
}

static int open_port(struct proxy *proxy, json_t *text, struct err *e)
{
	struct publication publication;

	list_for_each(struct port, port, &ports, in_all) {
		if (is_described_by(port, text))
			return 0;
	}

	if (publication_parse(&publication, json_string_value(text) ?: "", e) < 0)
		return -1;

	const int fd = listen_on(&publication.outside, e);
	if (fd < 0)
		return -1;

	scoped_heap char *chosen = publication_format(&publication);
	struct port *port = xzalloc(sizeof(*port));
	*port = (struct port){ .proxy = proxy,
			       .listener = watch_make(proxy->calls.loop, fd, on_client),
			       .publication = publication };
	list_append(&ports, &port->in_all);
	json_string_set(text, chosen);
	return watch_set(&port->listener, EPOLLIN) < 0 ? fail_errno(e, "watch %s", chosen) : 0;
}

int ports_open(struct proxy *proxy, json_t *network, struct err *e)
{
	json_t *published = json_object_get(network, "publish");

	for (size_t i = 0; i < json_array_size(published); i++) {
		if (open_port(proxy, json_array_get(published, i), e) < 0)
			return -1;
	}
	return 0;
}

void ports_close_others(json_t *network)
{
	json_t *published = json_object_get(network, "publish");

	list_for_each(struct port, port, &ports, in_all) {
		bool stays = false;

		for (size_t i = 0; i < json_array_size(published); i++)
			stays |= is_described_by(port, json_array_get(published, i));
		if (stays)
			continue;
		watch_close(&port->listener);
		list_remove(&port->in_all);
		free(port);
	}
}
