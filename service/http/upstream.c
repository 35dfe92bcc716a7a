#include "service/http/upstream.h"

#include <ctype.h>

#include "service/http/tunnel.h"

#define HEADS_MAX 16
#define EARLY_ANSWER_MAX (256 * KiB)

void passage_free(struct passage *passage)
{
	link_close(&passage->link);
	free(passage->silence);
	buffer_free(&passage->input);
	http_message_free(&passage->response);
	*passage = (struct passage)PASSAGE_INIT;
}

int passage_refuse_silent(const struct passage *passage, struct err *e)
{
	return refuse(e, passage->fault_status, "%s", passage->silence);
}

/* Returns the server's events. */
static int await_server(const struct passage *passage, short events, struct err *e)
{
	struct pollfd fds[] = { { passage->link.fd, events }, passage->cancel };
	const int ready = poll_until(fds, ARRAY_SIZE(fds), passage->deadline);

	if (ready < 0 || fds[1].revents)
		return refuse(e, STATUS_CALLER_GONE, "the caller has gone");
	return ready ? fds[0].revents : passage_refuse_silent(passage, e);
}

static void read_some(struct passage *passage)
{
	const ssize_t got = link_read(&passage->link, buffer_reserve(&passage->input, LINK_PIECE),
				      LINK_PIECE);

	passage->input.len += got > 0 ? got : 0;
	passage->has_ended = got < 0;
}

int passage_await_input(struct passage *passage, struct err *e)
{
	if (await_server(passage, POLLIN, e) < 0)
		return -1;
	read_some(passage);
	return 0;
}

/* A server may answer before it has read all. Some of that is taken in, so that neither stalls. */
int passage_send(struct passage *passage, const void *bytes, size_t len, struct err *e)
{
	for (size_t done = 0; done < len && !passage->stops_sending;) {
		const ssize_t sent = link_write(&passage->link, (const char *)bytes + done,
						len - done);

		done += sent > 0 ? sent : 0;
		passage->stops_sending = sent < 0 || passage->has_ended ||
					 passage->input.len > EARLY_ANSWER_MAX;

		const int events = !sent && !passage->stops_sending ?
					   await_server(passage, POLLIN | POLLOUT, e) :
					   0;
		if (events < 0)
			return -1;
		if (events & POLLIN)
			read_some(passage);
	}
	return 0;
}

int passage_send_body(struct passage *passage, const void *bytes, size_t len, struct err *e)
{
	scoped_buffer chunk = { 0 };

	if (!passage->is_chunked)
		return passage_send(passage, bytes, len, e);
	buffer_printf(&chunk, "%zx\r\n", len);
	buffer_append(&chunk, bytes, len);
	buffer_printf(&chunk, "\r\n");
	return passage_send(passage, chunk.bytes, chunk.len, e);
}

static int parse_input(struct passage *passage, struct err *e)
{
	if (http_message_feed(&passage->response, &passage->input, e) < 0)
		return refuse(e, passage->fault_status, "%s does not speak HTTP/1: %.200s",
			      passage->title, e->text);
	return 0;
}

int passage_await_head(struct passage *passage, bool is_expected, struct err *e)
{
	struct http_message *response = &passage->response;

	for (size_t heads = 0; heads < HEADS_MAX; heads++) {
		http_message_begin(response, HTTP_RESPONSE);
		response->answers_head = passage->answers_head;
		for (;;) {
			if (parse_input(passage, e) < 0)
				return -1;
			if (response->has_head)
				break;
			if (passage->has_ended)
				return passage_refuse_silent(passage, e);
			if (passage_await_input(passage, e) < 0)
				return -1;
		}

		const int status = response->parser.status_code;
		if (status >= HTTP_STATUS_OK || status == HTTP_STATUS_SWITCHING_PROTOCOLS ||
		    (status == HTTP_STATUS_CONTINUE && is_expected))
			return status;
	}
	return refuse(e, passage->fault_status, "%s gives only interim answers", passage->title);
}

const char *passage_header(const struct passage *passage, const char *name)
{
	for (struct http_header at = { 0 }; http_message_next_header(&passage->response, &at);) {
		if (http_header_is(&at, name))
			return at.value;
	}
	return NULL;
}

int passage_await_body(struct passage *passage, struct err *e)
{
	const struct http_message *response = &passage->response;

	for (const size_t had = response->body.len;
	     response->body.len == had && !response->is_complete;) {
		if (passage->has_ended)
			return response->is_chunked || response->has_length ?
				       passage_refuse_silent(passage, e) :
				       0;
		if (passage_await_input(passage, e) < 0 || parse_input(passage, e) < 0)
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

int passage_begin_head(struct passage *passage, const struct call *call, const char *const *ours,
		       struct buffer *head, struct err *e)
{
	struct copying copying = { .ours = ours,
				   .head = head,
				   .is_sound = is_plain(call->method, "\t") &&
					       is_plain(call->target, " \t") };

	passage->cancel = call->talk.cancel;
	passage->answers_head = strcmp(call->method, "HEAD") == 0;
	buffer_printf(head, "%s %s HTTP/1.1\r\n", call->method, call->target);
	call_each_header(call, copy_header, &copying);
	if (copying.is_sound)
		return 0;
	return refuse(e, 400,
		      "the request's head has a control character or a stray space; remove it");
}

void passage_frame_body(struct passage *passage, const struct call *call, struct buffer *head)
{
	const char *length = call_header(call, "Content-Length");

	passage->is_chunked = call_header(call, "Transfer-Encoding");
	if (passage->is_chunked)
		buffer_printf(head, "Transfer-Encoding: chunked\r\n");
	else if (length)
		buffer_printf(head, "Content-Length: %s\r\n", length);
}

static int pass_body(struct call *call, struct err *e)
{
	struct passage *passage = call->state;
	struct buffer *body = &passage->response.body;
	const int result = body->len ? !passage->response.is_complete :
				       passage_await_body(passage, e);

	buffer_append(&call->reply, body->bytes, body->len);
	body->len = 0;
	return result;
}

static void upgrade(struct call *call, int socket, const char *early, size_t early_len,
		    void *handle)
{
	struct passage *passage = call->state;
	struct splice *splice = xzalloc(sizeof(*splice));

	*splice = (struct splice){
		.links = { { .fd = socket }, link_take(&passage->link) },
		.unsent = { passage->input },
		.client = call->client,
		.client_socket = call->talk.cancel.fd,
		.burden = call->burden,
		.stay = call->stay,
		.handle = handle,
	};
	buffer_append(&splice->unsent[1], early, early_len);
	passage->input = (struct buffer){ 0 };
	call->burden = (struct burden){ 0 };
	call->stay = (struct stay){ 0 };
	splice_start(splice);
}

int passage_reply(struct call *call, struct err *e)
{
	const struct passage *passage = call->state;
	const struct http_message *response = &passage->response;
	const int status = response->parser.status_code;
	const bool switches = status == HTTP_STATUS_SWITCHING_PROTOCOLS;

	if ((switches && !call_header(call, "Upgrade")) || status > 599)
		return refuse(e, passage->fault_status, "%s gave the status %d unasked",
			      passage->title, status);
	for (struct http_header header = { 0 }; http_message_next_header(response, &header);) {
		if (!is_for_one_hop(header.name))
			reply_header(call, header.name, "%s", header.value);
	}
	call->upgrade = switches ? upgrade : NULL;
	call->length = response->has_length ? response->length : UNKNOWN_LENGTH;
	return reply_stream(call, status, NULL, pass_body);
}
