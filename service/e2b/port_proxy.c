/* A reverse proxy to a server in the guest. Each request has a connection of its own. */
#include "base/unix_socket.h"
#include "sandbox/store/store.h"
#include "service/e2b/router.h"
#include "service/http/upstream.h"

#define PORT_VARIABLE "${PORT}"

static int connect_to_guest(struct call *call, struct err *e)
{
	scoped_heap char *path = path_at_fd(call->stay.record.dir, KEEPER_VSOCK);
	scoped_heap char *line = xasprintf("CONNECT %d\n", AGENT_INBOUND_PORT);
	const struct agent_arrival arrival = { .port = call->port };
	struct passage *passage = call->state;
	struct buffer *input = &passage->input;

	passage->link.fd = unix_connect(path, e);
	if (passage->link.fd < 0)
		return refuse(e, 502, "sandbox %s takes no connection just now; try again",
			      call->box->id);
	if (passage_send(passage, line, strlen(line), e) < 0)
		return -1;
	/* The monitor answers with a line, and the guest says nothing before it has the port. */
	while (!input->len || !memchr(input->bytes, '\n', input->len)) {
		if (passage->has_ended || input->len > LINK_PIECE)
			return passage_refuse_silent(passage, e);
		if (passage_await_input(passage, e) < 0)
			return -1;
	}
	input->len = 0;
	return passage_send(passage, &arrival, sizeof(arrival), e);
}

static void write_host(const struct call *call, struct buffer *head)
{
	const char *host = call_header(call, "Host") ?: "localhost";
	const char *mask = text_at(json_object_get(call->stay.private, "network"),
				   "maskRequestHost");
	const char *variable = strstr(mask, PORT_VARIABLE);

	if (*mask)
		buffer_printf(head, "X-Forwarded-Host: %s\r\n", host);
	if (variable)
		buffer_printf(head, "Host: %.*s%u%s\r\n", (int)(variable - mask), mask, call->port,
			      variable + strlen(PORT_VARIABLE));
	else
		buffer_printf(head, "Host: %s\r\n", *mask ? mask : host);
}

static void free_state(void *passage)
{
	passage_free(passage);
}

static int begin(struct call *call, struct err *e)
{
	static const char *const ours[] = { "Host", "X-Access-Token", TRAFFIC_TOKEN_HEADER,
					    "X-API-Key", NULL };
	struct passage *passage = call->state = xzalloc(sizeof(*passage));
	scoped_buffer head = { 0 };

	call->free_state = free_state;
	*passage = (struct passage){ .link = LINK_INIT,
				     .title = "the sandbox's server",
				     .fault_status = 502 };
	passage->silence = xasprintf(
		"the sandbox's port is not open, or its server hung up: %u; start one there",
		call->port);
	if (passage_begin_head(passage, call, ours, &head, e) < 0)
		return -1;
	write_host(call, &head);
	passage_frame_body(passage, call, &head);
	buffer_printf(&head, "Connection: %s\r\n\r\n",
		      call_header(call, "Upgrade") ? "Upgrade" : "close");
	return connect_to_guest(call, e) ?: passage_send(passage, head.bytes, head.len, e);
}

static int receive(struct call *call, const void *bytes, size_t len, struct err *e)
{
	return passage_send_body(call->state, bytes, len, e);
}

static int answer(struct call *call, struct err *e)
{
	if (receive(call, "", 0, e) < 0 || passage_await_head(call->state, false, e) < 0)
		return -1;
	return passage_reply(call, e);
}

const struct route guest_port_route = {
	.path = "port", .answer = answer, .begin = begin, .receive = receive
};
