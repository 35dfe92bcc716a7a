#include "service/http/upstream.h"

#include <ctype.h>

#define HEADS_MAX 16
#define EARLY_ANSWER_MAX (256 * KiB)

void upstream_free(struct upstream *upstream)
{
	tls_socket_close(&upstream->socket);
	free(upstream->hangup_message);
	buffer_free(&upstream->input);
	http_message_free(&upstream->response);
	*upstream = (struct upstream)UPSTREAM_INIT;
}

int upstream_fail_silent(const struct upstream *upstream, struct err *e)
{
	return fail_as(e, upstream->fault_code, "%s", upstream->hangup_message);
}

/* Returns the events on the server's socket. */
static int await_server(const struct upstream *upstream, short events, struct err *e)
{
	struct pollfd fds[] = { { upstream->socket.fd, events }, upstream->cancel };
	const int ready = poll_until(fds, ARRAY_SIZE(fds), upstream->deadline);

	if (ready < 0 || fds[1].revents)
		return fail_as(e, ERR_CANCELLED, "the caller has gone");
	return ready ? fds[0].revents : upstream_fail_silent(upstream, e);
}

static int await_input(struct upstream *upstream, struct err *e)
{
	if (await_server(upstream, POLLIN, e) < 0)
		return -1;
	upstream->has_ended = !tls_socket_read(&upstream->socket, &upstream->input);
	return 0;
}

/* A server may answer before it has read the request. Reading some of that avoids a deadlock. */
int upstream_send(struct upstream *upstream, const void *bytes, size_t len, struct err *e)
{
	for (size_t done = 0; done < len && !upstream->stops_sending;) {
		const ssize_t sent = tls_socket_write(&upstream->socket, (const char *)bytes + done,
						      len - done);

		done += sent > 0 ? sent : 0;
		upstream->stops_sending = sent < 0 || upstream->has_ended ||
					  upstream->input.len > EARLY_ANSWER_MAX;
		if (sent || upstream->stops_sending)
			continue;

		const int events = await_server(upstream, POLLIN | POLLOUT, e);
		if (events < 0)
			return -1;
		if (events & POLLIN)
			upstream->has_ended = !tls_socket_read(&upstream->socket, &upstream->input);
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
			if (await_input(upstream, e) < 0)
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
		if (await_input(upstream, e) < 0 || parse_input(upstream, e) < 0)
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
static bool is_hop_by_hop(const char *name)
{
	return strncasecmp(name, FLEET_HEADER, strlen(FLEET_HEADER)) == 0 ||
	       is_among(name,
			NAMES("Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length",
			      "TE", "Trailer", "Expect", "Proxy-Authorization"));
}

static bool is_header_safe(const char *text, const char *forbidden)
{
	for (; *text; text++) {
		if ((iscntrl((unsigned char)*text) && *text != '\t') || strchr(forbidden, *text))
			return false;
	}
	return true;
}

struct header_copy {
	const char *const *omitted;
	struct buffer *head;
	bool is_valid;
};

static enum MHD_Result copy_header(void *context, enum MHD_ValueKind kind, const char *name,
				   const char *value)
{
	struct header_copy *copy = context;

	copy->is_valid &= *name && is_header_safe(name, " \t") && is_header_safe(value ?: "", "");
	if (!is_hop_by_hop(name) && !is_among(name, copy->omitted))
		buffer_printf(copy->head, "%s: %s\r\n", name, value ?: "");
	return MHD_YES;
}

int upstream_begin_head(struct upstream *upstream, const struct request *req,
			const char *const *omitted, struct buffer *head, struct err *e)
{
	struct header_copy copy = { .omitted = omitted,
				    .head = head,
				    .is_valid = is_header_safe(req->method, "\t") &&
						is_header_safe(req->target, " \t") };

	upstream->cancel = req->hangup;
	upstream->answers_head = strcmp(req->method, "HEAD") == 0;
	buffer_printf(head, "%s %s HTTP/1.1\r\n", req->method, req->target);
	MHD_get_connection_values(req->connection, MHD_HEADER_KIND, copy_header, &copy);
	if (copy.is_valid)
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

/* Joins the client to the server once they have switched protocols, as for a WebSocket. */
struct tunnel {
	struct request *req;	      /* a reference, so that its budget and its guest stay held */
	struct tls_socket sockets[2]; /* the client's, which is borrowed, and the server's */
	struct buffer unsent[2];      /* for each */
	struct MHD_UpgradeResponseHandle *handle;
};

static void end_tunnel(struct tunnel *tunnel)
{
	buffer_free(&tunnel->unsent[0]);
	buffer_free(&tunnel->unsent[1]);
	tls_socket_close(&tunnel->sockets[1]);
	request_unref(tunnel->req);
	MHD_upgrade_action(tunnel->handle, MHD_UPGRADE_ACTION_CLOSE);
	free(tunnel);
}

/* Moves some bytes toward one side, and says what to wait for next. Returns false at the end. */
static bool pump(struct tunnel *tunnel, size_t to, struct pollfd *waits_for)
{
	struct tls_socket *source = &tunnel->sockets[!to], *sink = &tunnel->sockets[to];
	struct buffer *unsent = &tunnel->unsent[to];

	if (!unsent->len && !tls_socket_read(source, unsent))
		return false;

	const ssize_t sent = unsent->len ? tls_socket_write(sink, unsent->bytes, unsent->len) : 0;
	if (sent < 0)
		return false;
	buffer_consume(unsent, sent);
	*waits_for = unsent->len ? (struct pollfd){ sink->fd, POLLOUT } :
				   (struct pollfd){ source->fd, POLLIN };
	return true;
}

/* A WebSocket has no use for a half-close, and TLS cannot pass one on. */
static void *run_tunnel(void *context)
{
	struct tunnel *tunnel = context;
	/* Under TLS the first socket only leads to the library. The third sees the client's end. */
	struct pollfd fds[3] = { [2] = { .fd = tunnel->req->hangup.fd } };

	fd_set_nonblocking(tunnel->sockets[0].fd);
	while (pump(tunnel, 0, &fds[0]) && pump(tunnel, 1, &fds[1])) {
		connection_touch(tunnel->req->client);
		if (poll(fds, ARRAY_SIZE(fds), -1) == 1 && fds[2].revents)
			break;
	}
	end_tunnel(tunnel);
	return NULL;
}

/* The tunnel needs its own thread, since the connection's thread may have TLS to do. */
static void upgrade(void *context, struct MHD_Connection *connection, void *unused,
		    const char *early, size_t early_len, MHD_socket socket,
		    struct MHD_UpgradeResponseHandle *handle)
{
	struct request *req = context;
	struct upstream *upstream = req->state;
	struct tunnel *tunnel = xzalloc(sizeof(*tunnel));
	struct err ignored;

	req->references++;
	*tunnel = (struct tunnel){ .req = req,
				   .sockets = { { .fd = socket },
						tls_socket_take(&upstream->socket) },
				   .unsent = { upstream->input },
				   .handle = handle };
	upstream->input = (struct buffer){ 0 };
	buffer_append(&tunnel->unsent[1], early, early_len);
	if (start_thread(run_tunnel, tunnel, &ignored) < 0)
		end_tunnel(tunnel);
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
		if (!is_hop_by_hop(header.name))
			reply_header(req, header.name, "%s", header.value);
	}
	req->upgrade = switches ? upgrade : NULL;
	req->length = response->has_length ? response->length : UNKNOWN_LENGTH;
	return reply_stream(req, status, NULL, pass_body);
}
