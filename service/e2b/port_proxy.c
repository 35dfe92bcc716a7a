/* A reverse proxy to a server in the guest. Each request has a connection of its own. */
#include "service/e2b/router.h"
#include "service/http/upstream.h"

#define PORT_VARIABLE "${PORT}"

static void write_host(const struct request *req, struct buffer *head)
{
	const char *host = request_header(req, "Host") ?: "localhost";
	const char *mask = text_at(json_object_get(req->guest->secrets, "network"),
				   "maskRequestHost");
	const char *variable = strstr(mask, PORT_VARIABLE);

	if (*mask)
		buffer_printf(head, "X-Forwarded-Host: %s\r\n", host);
	if (variable)
		buffer_printf(head, "Host: %.*s%u%s\r\n", (int)(variable - mask), mask, req->port,
			      variable + strlen(PORT_VARIABLE));
	else
		buffer_printf(head, "Host: %s\r\n", *mask ? mask : host);
}

static void free_state(void *upstream)
{
	upstream_free(upstream);
}

static int begin(struct request *req, struct err *e)
{
	static const char *const omitted[] = { "Host", ACCESS_TOKEN_HEADER, TRAFFIC_TOKEN_HEADER,
					       "X-API-Key", NULL };
	struct upstream *upstream = req->state = xzalloc(sizeof(*upstream));
	scoped_buffer head = { 0 };

	req->free_state = free_state;
	*upstream = (struct upstream){ .socket = TLS_SOCKET_INIT,
				       .title = "the sandbox's server",
				       .fault_code = ERR_UNREACHABLE };
	upstream->hangup_message = xasprintf(
		"the sandbox's port is not open, or its server hung up: %u; start one there",
		req->port);
	if (upstream_begin_head(upstream, req, omitted, &head, e) < 0)
		return -1;
	write_host(req, &head);
	upstream_frame_body(upstream, req, &head);
	buffer_printf(&head, "Connection: %s\r\n\r\n",
		      request_header(req, "Upgrade") ? "Upgrade" : "close");
	upstream->socket.fd = sandbox_connect_port(req->instance->sandbox, req->port, req->hangup,
						   e);
	if (upstream->socket.fd < 0)
		return -1;
	return upstream_send(upstream, head.bytes, head.len, e);
}

static int receive(struct request *req, const void *bytes, size_t len, struct err *e)
{
	return upstream_send_body(req->state, bytes, len, e);
}

static int handle(struct request *req, struct err *e)
{
	if (receive(req, "", 0, e) < 0 || upstream_await_head(req->state, false, e) < 0)
		return -1;
	return upstream_reply(req, e);
}

const struct route port_proxy_route = {
	.path = "port", .handle = handle, .begin = begin, .receive = receive
};
