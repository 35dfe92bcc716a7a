#include "service/http/upstream.h"

#include <ctype.h>

#include "service/http/tunnel.h"

#define HEADS_MAX 16
#define EARLY_ANSWER_MAX (256 * KiB)

void upstream_free(struct upstream *upstream)
{
	tls_socket_close(&upstream->socket);
	free(upstream->silence);
	buffer_free(&upstream->input);
	http_message_free(&upstream->response);
	*upstream = (struct upstream)UPSTREAM_INIT;
}

int upstream_fail_silent(const struct upstream *upstream, struct err *e)
{
	return fail_as(e, upstream->fault_code, "%s", upstream->silence);
}

/* Returns the server's events. */
static int await_server(const struct upstream *upstream, short events, struct err *e)
{
	struct pollfd fds[] = { { upstream->socket.fd, events }, upstream->cancel };
	const int ready = poll_until(fds, ARRAY_SIZE(fds), upstream->deadline);

	if (ready < 0 || fds[1].revents)
		return fail_as(e, ERR_CANCELLED, "the caller has gone");
	return ready ? fds[0].revents : upstream_fail_silent(upstream, e);
}

static void read_some(struct upstream *upstream)
{
	const ssize_t got = tls_socket_read(&upstream->socket,
					    buffer_reserve(&upstream->input, TLS_SOCKET_READ_SIZE),
					    TLS_SOCKET_READ_SIZE);

	upstream->input.len += got > 0 ? got : 0;
	upstream->has_ended = got < 0;
}

int upstream_await_input(struct upstream *upstream, struct err *e)
{
	if (await_server(upstream, POLLIN, e) < 0)
		return -1;
	read_some(upstream);
	return 0;
}

/* A server may answer before it has read all. Some of that is taken in, so that neither stalls. */
int upstream_send(struct upstream *upstream, const void *bytes, size_t len, struct err *e)
{
	for (size_t done = 0; done < len && !upstream->stops_sending;) {
		const ssize_t sent = tls_socket_write(&upstream->socket, (const char *)bytes + done,
						      len - done);

		done += sent > 0 ? sent : 0;
		upstream->stops_sending = sent < 0 || upstream->has_ended ||
					  upstream->input.len > EARLY_ANSWER_MAX;

		const int events = !sent && !upstream->stops_sending ?
					   await_server(upstream, POLLIN | POLLOUT, e) :
					   0;
		if (events < 0)
			return -1;
		if (events & POLLIN)
			read_some(upstream);
	}
	return 0;
}

int upstream_send_body(struct upstream *upstream, const void *bytes, size_t len, struct err *e)
{
	scoped_buffer chunk = { 0 };

	if (!upstream->is_chunked)
		return upstream_send(upstream, bytes, len, e);
	buffer_printf(&chunk, "%zx\r\n", len);
	buffer_append(&chunk, bytes, len);
	buffer_printf(&chunk, "\r\n");
	return upstream_send(upstream, chunk.bytes, chunk.len, e);
}

static int parse_input(struct upstream *upstream, struct err *e)
{
	if (http_message_feed(&upstream->response, &upstream->input, e) < 0)
		return fail_as(e, upstream->fault_code, "%s does not speak HTTP/1: %.200s",
			       upstream->title, e->text);
	return 0;
}

int upstream_await_head(struct upstream *upstream, bool is_expected, struct err *e)
{
	struct http_message *response = &upstream->response;

	for (size_t heads = 0; heads < HEADS_MAX; heads++) {
		http_message_begin(response, HTTP_RESPONSE);
		response->answers_head = upstream->answers_head;
		for (;;) {
			if (parse_input(upstream, e) < 0)
				return -1;
			if (response->has_head)
				break;
			if (upstream->has_ended)
				return upstream_fail_silent(upstream, e);
			if (upstream_await_input(upstream, e) < 0)
				return -1;
		}

		const int status = response->parser.status_code;
		if (status >= HTTP_STATUS_OK || status == HTTP_STATUS_SWITCHING_PROTOCOLS ||
		    (status == HTTP_STATUS_CONTINUE && is_expected))
			return status;
	}
	return fail_as(e, upstream->fault_code, "%s gives only interim answers", upstream->title);
}

const char *upstream_header(const struct upstream *upstream, const char *name)
{
	for (struct http_header at = { 0 }; http_message_next_header(&upstream->response, &at);) {
		if (http_header_is(&at, name))
			return at.value;
	}
	return NULL;
}

int upstream_await_body(struct upstream *upstream, struct err *e)
{
	const struct http_message *response = &upstream->response;

	for (const size_t had = response->body.len;
	     response->body.len == had && !response->is_complete;) {
		if (upstream->has_ended)
			return response->is_chunked || response->has_length ?
				       upstream_fail_silent(upstream, e) :
				       0;
		if (upstream_await_input(upstream, e) < 0 || parse_input(upstream, e) < 0)
			return -1;
	}
	return !response->is_complete;
}

static bool is_among(const char *name, const char *const *names)
{
	while (*names && strcasecmp(name, *names) != 0)
		names++;
	return *names;
}

/* Neither a client nor a guest may read or forge what a gateway and a node tell each other. */
static bool is_for_one_hop(const char *name)
{
	return strncasecmp(name, FLEET_HEADER, strlen(FLEET_HEADER)) == 0 ||
	       is_among(name, (const char *[]){ "Connection", "Keep-Alive", "Transfer-Encoding",
						"Content-Length", "TE", "Trailer", "Expect",
						"Proxy-Authorization", NULL });
}

static bool is_plain(const char *text, const char *forbidden)
{
	for (; *text; text++) {
		if ((iscntrl((unsigned char)*text) && *text != '\t') || strchr(forbidden, *text))
			return false;
	}
	return true;
}

struct copying {
	const char *const *ours;
	struct buffer *head;
	bool is_sound;
};

static void copy_header(void *context, const char *name, const char *value)
{
	struct copying *copying = context;

	copying->is_sound &= *name && is_plain(name, " \t") && is_plain(value, "");
	if (!is_for_one_hop(name) && !is_among(name, copying->ours))
		buffer_printf(copying->head, "%s: %s\r\n", name, value);
}

int upstream_begin_head(struct upstream *upstream, const struct request *req,
			const char *const *ours, struct buffer *head, struct err *e)
{
	struct copying copying = { .ours = ours,
				   .head = head,
				   .is_sound = is_plain(req->method, "\t") &&
					       is_plain(req->target, " \t") };

	upstream->cancel = req->talk.cancel;
	upstream->answers_head = strcmp(req->method, "HEAD") == 0;
	buffer_printf(head, "%s %s HTTP/1.1\r\n", req->method, req->target);
	request_each_header(req, copy_header, &copying);
	if (copying.is_sound)
		return 0;
	return fail_as(e, ERR_INVALID,
		       "the request's head has a control character or a stray space; remove it");
}

void upstream_frame_body(struct upstream *upstream, const struct request *req, struct buffer *head)
{
	const char *length = request_header(req, "Content-Length");

	upstream->is_chunked = request_header(req, "Transfer-Encoding");
	if (upstream->is_chunked)
		buffer_printf(head, "Transfer-Encoding: chunked\r\n");
	else if (length)
		buffer_printf(head, "Content-Length: %s\r\n", length);
}

static int pass_body(struct request *req, struct err *e)
{
	struct upstream *upstream = req->state;
	struct buffer *body = &upstream->response.body;
	const int result = body->len ? !upstream->response.is_complete :
				       upstream_await_body(upstream, e);

	buffer_append(&req->reply, body->bytes, body->len);
	body->len = 0;
	return result;
}

static void upgrade(struct request *req, int socket, const char *early, size_t early_len,
		    void *handle)
{
	struct upstream *upstream = req->state;
	struct splice *splice = xzalloc(sizeof(*splice));

	*splice = (struct splice){
		.links = { { .fd = socket }, tls_socket_take(&upstream->socket) },
		.unsent = { upstream->input },
		.client = req->client,
		.client_socket = req->talk.cancel.fd,
		.budget = req->budget,
		.stay = req->stay,
		.handle = handle,
	};
	buffer_append(&splice->unsent[1], early, early_len);
	upstream->input = (struct buffer){ 0 };
	req->budget = (struct budget){ 0 };
	req->stay = (struct stay){ 0 };
	splice_start(splice);
}

int upstream_reply(struct request *req, struct err *e)
{
	const struct upstream *upstream = req->state;
	const struct http_message *response = &upstream->response;
	const int status = response->parser.status_code;
	const bool switches = status == HTTP_STATUS_SWITCHING_PROTOCOLS;

	if ((switches && !request_header(req, "Upgrade")) || status > 599)
		return fail_as(e, upstream->fault_code, "%s gave the status %d unasked",
			       upstream->title, status);
	for (struct http_header header = { 0 }; http_message_next_header(response, &header);) {
		if (!is_for_one_hop(header.name))
			reply_header(req, header.name, "%s", header.value);
	}
	req->upgrade = switches ? upgrade : NULL;
	req->length = response->has_length ? response->length : UNKNOWN_LENGTH;
	return reply_stream(req, status, NULL, pass_body);
}
