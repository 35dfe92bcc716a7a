/* A reverse proxy to a server in the guest. Each request has a connection of its own. */
#include <ctype.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/unix_socket.h"
#include "egress/http_message.h"
#include "sandbox/store.h"
#include "service/http.h"
#include "service/router.h"
#include "service/splice.h"

#define PIECE (64 * KiB)
#define HEADS_MAX 16
#define EARLY_ANSWER_MAX (256 * KiB)
#define PORT_VARIABLE "${PORT}"

struct passage {
	int guest;
	bool is_chunked, stops_sending, has_ended;
	struct buffer input;
	struct http_message response;
};

static void passage_free(void *state)
{
	struct passage *passage = state;

	fd_drop(&passage->guest);
	buffer_free(&passage->input);
	http_message_free(&passage->response);
}

/* Returns the guest's events. */
static int await_guest(struct call *call, short events, struct err *e)
{
	const struct passage *passage = call->state;
	struct pollfd fds[] = { { passage->guest, events }, call->talk.cancel };

	if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) < 0 || fds[1].revents)
		return refuse(e, 499, "the caller has gone");
	return fds[0].revents;
}

static void read_some(struct passage *passage)
{
	const ssize_t got = read(passage->guest, buffer_reserve(&passage->input, PIECE), PIECE);

	passage->input.len += got > 0 ? got : 0;
	passage->has_ended = got == 0 || (got < 0 && errno != EAGAIN);
}

static int await_input(struct call *call, struct err *e)
{
	if (await_guest(call, POLLIN, e) < 0)
		return -1;
	read_some(call->state);
	return 0;
}

/* A server may answer without reading all. Some of that is taken in, so that neither side stalls.
 */
static int send_all(struct call *call, const void *bytes, size_t len, struct err *e)
{
	struct passage *passage = call->state;

	for (size_t done = 0; done < len && !passage->stops_sending;) {
		const ssize_t sent = send(passage->guest, (const char *)bytes + done, len - done,
					  MSG_NOSIGNAL);

		done += sent > 0 ? sent : 0;
		passage->stops_sending = (sent < 0 && errno != EAGAIN) || passage->has_ended ||
					 passage->input.len > EARLY_ANSWER_MAX;

		const int events = sent < 0 && !passage->stops_sending ?
					   await_guest(call, POLLIN | POLLOUT, e) :
					   0;
		if (events < 0)
			return -1;
		if (events & POLLIN)
			read_some(passage);
	}
	return 0;
}

static int refuse_closed(const struct call *call, struct err *e)
{
	return refuse(e, 502,
		      "the sandbox's port is not open, or its server hung up: %u; start one there",
		      call->port);
}

static int connect_to_guest(struct call *call, struct err *e)
{
	scoped_heap char *path = path_through(call->stay.record.folder, KEEPER_VSOCK);
	scoped_heap char *line = xasprintf("CONNECT %d\n", AGENT_INBOUND_PORT);
	struct passage *passage = call->state;
	struct buffer *input = &passage->input;

	passage->guest = unix_connect(path, e);
	if (passage->guest < 0)
		return refuse(e, 502, "sandbox %s takes no connection just now; try again",
			      call->box->id);
	if (send_all(call, line, strlen(line), e) < 0)
		return -1;
	/* The monitor answers with a line, and the guest says nothing before it has the port. */
	while (!input->len || !memchr(input->bytes, '\n', input->len)) {
		if (passage->has_ended || input->len > PIECE)
			return refuse_closed(call, e);
		if (await_input(call, e) < 0)
			return -1;
	}
	input->len = 0;
	return send_all(call, &(struct agent_arrival){ call->port }, sizeof(struct agent_arrival),
			e);
}

static bool is_among(const char *name, const char *const *names)
{
	while (*names && strcasecmp(name, *names) != 0)
		names++;
	return *names;
}

static bool is_for_one_hop(const char *name)
{
	return is_among(name, (const char *[]){ "Connection", "Keep-Alive", "Transfer-Encoding",
						"Content-Length", "TE", "Trailer",
						"Proxy-Authorization", NULL });
}

static void pass_header(void *head, const char *name, const char *value)
{
	const char *const ours[] = { "Host",	  "Expect", "X-Access-Token", TRAFFIC_TOKEN_HEADER,
				     "X-API-Key", NULL };

	if (!is_for_one_hop(name) && !is_among(name, ours))
		buffer_printf(head, "%s: %s\r\n", name, value);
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

static bool is_plain(const char *text, const char *forbidden)
{
	for (; *text; text++) {
		if ((iscntrl((unsigned char)*text) && *text != '\t') || strchr(forbidden, *text))
			return false;
	}
	return true;
}

static void check_header(void *is_sound, const char *name, const char *value)
{
	*(bool *)is_sound &= *name && is_plain(name, " \t") && is_plain(value, "");
}

static int begin(struct call *call, struct err *e)
{
	struct passage *passage = call->state = xzalloc(sizeof(*passage));
	const char *length = call_header(call, "Content-Length");
	bool is_sound = is_plain(call->method, "\t") && is_plain(call->target, " \t");
	scoped_buffer head = { 0 };

	call->free_state = passage_free;
	passage->guest = -1;
	call_each_header(call, check_header, &is_sound);
	if (!is_sound)
		return refuse(
			e, 400,
			"the request's head has a control character or a stray space; remove it");
	passage->is_chunked = call_header(call, "Transfer-Encoding");
	buffer_printf(&head, "%s %s HTTP/1.1\r\n", call->method, call->target);
	write_host(call, &head);
	call_each_header(call, pass_header, &head);
	if (passage->is_chunked)
		buffer_printf(&head, "Transfer-Encoding: chunked\r\n");
	else if (length)
		buffer_printf(&head, "Content-Length: %s\r\n", length);
	buffer_printf(&head, "Connection: %s\r\n\r\n",
		      call_header(call, "Upgrade") ? "Upgrade" : "close");
	return connect_to_guest(call, e) ?: send_all(call, head.bytes, head.len, e);
}

static int receive(struct call *call, const void *bytes, size_t len, struct err *e)
{
	const struct passage *passage = call->state;
	scoped_buffer chunk = { 0 };

	if (!passage->is_chunked)
		return send_all(call, bytes, len, e);
	buffer_printf(&chunk, "%zx\r\n", len);
	buffer_append(&chunk, bytes, len);
	buffer_printf(&chunk, "\r\n");
	return send_all(call, chunk.bytes, chunk.len, e);
}

static int parse_input(struct passage *passage, struct err *e)
{
	if (http_message_feed(&passage->response, &passage->input, e) < 0)
		return refuse(e, 502, "the sandbox's server does not speak HTTP/1: %.200s",
			      e->text);
	return 0;
}

static int send_body(struct call *call, struct err *e)
{
	struct passage *passage = call->state;
	struct http_message *response = &passage->response;

	while (!response->body.len && !response->is_complete) {
		if (passage->has_ended)
			return response->is_chunked || response->has_length ?
				       refuse_closed(call, e) :
				       0;
		if (await_input(call, e) < 0 || parse_input(passage, e) < 0)
			return -1;
	}
	buffer_append(&call->reply, response->body.bytes, response->body.len);
	response->body.len = 0;
	return !response->is_complete;
}

static void upgrade(struct call *call, int socket, const char *early, size_t early_len,
		    void *handle)
{
	struct passage *passage = call->state;
	struct splice *splice = xzalloc(sizeof(*splice));

	*splice = (struct splice){
		{ socket, fd_take(&passage->guest) }, { passage->input }, call->stay, handle
	};
	buffer_append(&splice->unsent[1], early, early_len);
	passage->input = (struct buffer){ 0 };
	call->stay = (struct stay){ 0 };
	splice_start(splice);
}

static int await_final_head(struct call *call, struct err *e)
{
	struct passage *passage = call->state;
	struct http_message *response = &passage->response;
	size_t heads = 0;

	do {
		if (++heads > HEADS_MAX)
			return refuse(e, 502, "the sandbox's server gives only interim answers");
		http_message_begin(response, HTTP_RESPONSE);
		response->answers_head = strcmp(call->method, "HEAD") == 0;
		for (;;) {
			if (parse_input(passage, e) < 0)
				return -1;
			if (response->has_head)
				break;
			if (passage->has_ended)
				return refuse_closed(call, e);
			if (await_input(call, e) < 0)
				return -1;
		}
	} while (response->parser.status_code < HTTP_STATUS_OK &&
		 response->parser.status_code != HTTP_STATUS_SWITCHING_PROTOCOLS);
	return 0;
}

static int answer(struct call *call, struct err *e)
{
	const struct passage *passage = call->state;
	const struct http_message *response = &passage->response;

	if ((passage->is_chunked && receive(call, "", 0, e) < 0) || await_final_head(call, e) < 0)
		return -1;

	const int status = response->parser.status_code;
	const bool switches = status == HTTP_STATUS_SWITCHING_PROTOCOLS;
	if ((switches && !call_header(call, "Upgrade")) || status > 599)
		return refuse(e, 502, "the sandbox's server gave the status %d unasked", status);
	for (struct http_header header = { 0 }; http_message_next_header(response, &header);) {
		if (!is_for_one_hop(header.name))
			reply_header(call, header.name, "%s", header.value);
	}
	call->upgrade = switches ? upgrade : NULL;
	call->length = response->has_length ? response->length : UNKNOWN_LENGTH;
	return reply_stream(call, status, NULL, send_body);
}

const struct route guest_port_route = {
	.path = "port", .answer = answer, .begin = begin, .receive = receive
};
