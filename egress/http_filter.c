#include "egress/http_filter.h"

#include <inttypes.h>

#include "base/text.h"

void exchange_begin(struct exchange *exchange)
{
	http_message_begin(&exchange->request, HTTP_REQUEST);
	http_message_begin(&exchange->response, HTTP_RESPONSE);
	exchange->mask.needles = exchange->secrets ? &exchange->secrets->needles : NULL;
}

void exchange_free(struct exchange *exchange)
{
	http_message_free(&exchange->request);
	http_message_free(&exchange->response);
	buffer_free(&exchange->mask.held);
}

static int check_authority(const struct exchange *exchange, const char *text, size_t len,
			   struct refusal *refusal)
{
	if (!exchange->checks_host || host_is_authority(&exchange->target->host, text, len))
		return 0;
	return deny(refusal, "host", "a request names another host, '%.*s'; connect to that one",
		    (int)min_u64(len, HOST_NAME_SIZE), text);
}

/* A whole URL is cut down to its path. */
static int find_path(struct exchange *exchange, struct refusal *refusal)
{
	const char *text = (char *)exchange->request.text.bytes, *authority = strstr(text, "://");
	const llhttp_method_t method = exchange->request.parser.method;

	if (method == HTTP_CONNECT)
		return deny(refusal, "request",
			    "CONNECT would lead to another host; connect to that one");
	if (method == HTTP_TRACE && exchange->secrets)
		return deny(refusal, "request", "TRACE would send credentials back");
	if (*text != '/' && authority) {
		authority += strlen("://");
		text = authority + strcspn(authority, "/");
		if (check_authority(exchange, authority, text - authority, refusal) < 0)
			return -1;
		text = *text ? text : "/";
	}
	if (*text != '/' && (strcmp(text, "*") != 0 || exchange->proxy_headers))
		return deny(refusal, "bad-request", "a request has no path");
	exchange->line = (struct request_line){ .method = llhttp_method_name(method),
						.path = text };
	return 0;
}

static int check_headers(struct exchange *exchange, struct refusal *refusal)
{
	const struct http_message *request = &exchange->request;
	size_t hosts = 0;

	for (struct http_header header = { 0 }; http_message_next_header(request, &header);) {
		if (http_header_is(&header, "Host") &&
		    check_authority(exchange, header.value, strlen(header.value), refusal) < 0)
			return -1;
		if (http_header_is(&header, "Transfer-Encoding") &&
		    (strcasecmp(header.value, "chunked") != 0 || request->parser.http_minor == 0))
			return deny(
				refusal, "bad-request",
				"a request has another transfer coding than HTTP/1.1's chunked");
		hosts += http_header_is(&header, "Host");
		exchange->line.offers_websocket |= request->parser.method == HTTP_GET &&
						   http_header_is(&header, "Upgrade") &&
						   strcasecmp(header.value, "websocket") == 0;
		exchange->line.overrides_method |= header_overrides_method(header.name);
	}
	if (hosts > 1)
		return deny(refusal, "host", "a request has several Host headers");
	return (int)hosts;
}

/* Any other upgrade, as to HTTP/2, would hide the later requests. Compression would hide a secret.
 */
static bool is_passed_on(const struct exchange *exchange, const struct http_header *header)
{
	if (http_header_is(header, "Content-Length") || http_header_is(header, "Transfer-Encoding"))
		return false;
	if (secrets_replace_header(exchange->secrets, exchange->filled_in, header->name))
		return false;
	if (http_header_is(header, "Upgrade"))
		return exchange->line.offers_websocket &&
		       strcasecmp(header->value, "websocket") == 0;
	if (http_header_is(header, "Proxy-Authorization"))
		return !exchange->proxy_headers;
	return !exchange->secrets ||
	       !(http_header_is(header, "Accept-Encoding") || http_header_is(header, "TE") ||
		 http_header_is(header, "Sec-WebSocket-Extensions"));
}

static int write_request_head(struct exchange *exchange, bool has_host, struct buffer *to,
			      struct refusal *refusal)
{
	const struct http_message *request = &exchange->request;
	const size_t max = to->len + 2 * HTTP_HEAD_MAX;
	char text[TARGET_TEXT_SIZE];
	const char *authority = target_format(exchange->target, text);

	buffer_printf(to, "%s %s%s%s HTTP/1.%d\r\n", exchange->line.method,
		      exchange->proxy_headers ? "http://" : "",
		      exchange->proxy_headers ? authority : "", exchange->line.path,
		      request->parser.http_minor != 0);
	if (!has_host)
		buffer_printf(to, "Host: %s\r\n", authority);
	for (struct http_header header = { 0 }; http_message_next_header(request, &header);) {
		if (!is_passed_on(exchange, &header))
			continue;
		buffer_printf(to, "%s: ", header.name);
		if (exchange->filled_in)
			exchange->secrets_used |= secrets_fill_in(exchange->secrets,
								  exchange->filled_in, header.value,
								  to, max);
		else
			buffer_append(to, header.value, strlen(header.value));
		buffer_append(to, "\r\n", 2);
		if (to->len > max)
			return deny(refusal, "bad-request", "a request's head is over 256 KiB");
	}
	exchange->secrets_used |= secrets_add_headers(exchange->secrets, exchange->filled_in, to);
	if (request->is_chunked)
		buffer_printf(to, "Transfer-Encoding: chunked\r\n");
	else if (request->has_length)
		buffer_printf(to, "Content-Length: %" PRIu64 "\r\n", request->length);
	buffer_printf(to, "%s%s\r\n", exchange->secrets ? "Accept-Encoding: identity\r\n" : "",
		      exchange->proxy_headers ?: "");
	return 0;
}

static int take_request_head(struct exchange *exchange, struct buffer *to, struct refusal *refusal)
{
	const int has_host = find_path(exchange, refusal) ?: check_headers(exchange, refusal);

	if (has_host < 0 || policy_check_request(exchange->policy, exchange->target,
						 &exchange->line, true, refusal) < 0)
		return -1;
	exchange->request_count++;
	exchange->response.answers_head = exchange->request.parser.method == HTTP_HEAD;
	return write_request_head(exchange, has_host, to, refusal);
}

static void move(struct buffer *from, struct buffer *to)
{
	if (to->len) {
		buffer_append(to, from->bytes, from->len);
		buffer_free(from);
		return;
	}
	buffer_free(to);
	*to = *from;
	*from = (struct buffer){ 0 };
}

static void write_body(struct http_message *message, struct buffer *to)
{
	const bool has_chunk = message->is_chunked && message->body.len;

	if (has_chunk)
		buffer_printf(to, "%zx\r\n", message->body.len);
	move(&message->body, to);
	if (has_chunk)
		buffer_append(to, "\r\n", 2);
	if (message->is_chunked && message->is_complete)
		buffer_printf(to, "0\r\n\r\n");
}

int exchange_from_guest(struct exchange *exchange, struct buffer *input, struct buffer *to_server,
			struct refusal *refusal)
{
	struct http_message *request = &exchange->request;
	struct err e;

	if (exchange->is_websocket) {
		move(input, to_server);
		return 0;
	}
	if (request->is_complete && exchange->is_answered) {
		http_message_begin(request, HTTP_REQUEST);
		exchange->line = (struct request_line){ 0 };
		exchange->is_answered = false;
	}
	if (request->is_complete)
		return 0;
	if (http_message_feed(request, input, &e) < 0)
		return deny(refusal, "bad-request", "a request is malformed: %s", e.text);
	if (request->has_head && !exchange->line.method &&
	    take_request_head(exchange, to_server, refusal) < 0)
		return -1;
	write_body(request, to_server);
	return 0;
}

static bool is_compressed(const struct http_message *response)
{
	for (struct http_header header = { 0 }; http_message_next_header(response, &header);) {
		if ((http_header_is(&header, "Content-Encoding") && *header.value &&
		     strcasecmp(header.value, "identity") != 0) ||
		    (http_header_is(&header, "Transfer-Encoding") &&
		     strcasecmp(header.value, "chunked") != 0) ||
		    http_header_is(&header, "Sec-WebSocket-Extensions"))
			return true;
	}
	return false;
}

static void write_response_head(struct exchange *exchange, struct buffer *to)
{
	const struct http_message *response = &exchange->response;
	scoped_buffer head = { 0 };

	buffer_printf(&head, "HTTP/1.%d %03d %s\r\n", response->parser.http_minor,
		      response->parser.status_code, (char *)response->text.bytes);
	for (struct http_header header = { 0 }; http_message_next_header(response, &header);)
		buffer_printf(&head, "%s: %s\r\n", header.name, header.value);
	buffer_append(&head, "\r\n", 2);
	mask_apply(&exchange->mask, &head, true);
	move(&head, to);
	exchange->is_answering = true;
}

static int end_response(struct exchange *exchange, struct refusal *refusal)
{
	struct http_message *response = &exchange->response;
	const bool is_final = response->parser.status_code >= HTTP_STATUS_OK;
	const bool answers_head = response->answers_head && !is_final;

	if (response->parser.status_code == HTTP_STATUS_SWITCHING_PROTOCOLS) {
		if (!exchange->line.offers_websocket || !exchange->request.is_complete)
			return give_up(refusal, "bad-response", "it has changed protocols unasked");
		exchange->is_websocket = true;
		return 0;
	}
	exchange->is_answered |= is_final && exchange->line.method;
	exchange->is_answering = false;
	http_message_begin(response, HTTP_RESPONSE);
	response->answers_head = answers_head;
	return 0;
}

int exchange_from_server(struct exchange *exchange, struct buffer *input, bool has_ended,
			 struct buffer *to_guest, struct refusal *refusal)
{
	struct http_message *response = &exchange->response;
	struct err e;

	while (!exchange->is_websocket) {
		if (http_message_feed(response, input, &e) < 0)
			return give_up(refusal, "bad-response", "a response is malformed: %s",
				       e.text);
		if (!response->has_head)
			return 0;
		if (!exchange->is_answering && exchange->secrets_used && is_compressed(response))
			return give_up(
				refusal, "bad-response",
				"it has compressed a response unasked, which may hide a secret");
		if (!exchange->is_answering)
			write_response_head(exchange, to_guest);

		/* What was held back of a body that is cut short stays so. */
		const bool ends_here = has_ended && !response->is_chunked && !response->has_length;
		mask_apply(&exchange->mask, &response->body, response->is_complete || ends_here);
		write_body(response, to_guest);
		if (!response->is_complete)
			return 0;
		if (end_response(exchange, refusal) < 0)
			return -1;
	}
	if (exchange->secrets)
		frames_pass_on(&exchange->frames, &exchange->mask, input, to_guest);
	else
		move(input, to_guest);
	if (has_ended)
		buffer_free(input);
	return 0;
}

bool exchange_explain(const struct exchange *exchange, const struct refusal *refusal,
		      struct buffer *to_guest)
{
	const char *reason = refusal->reason, *status = "403 Forbidden";
	scoped_heap char *text = xasprintf("Wick's proxy: %s: %s", exchange->target->host.name,
					   refusal->e.text);

	if (exchange->is_answering || exchange->is_answered)
		return !exchange->is_answering;
	if (refusal->outcome == FAILED)
		status = "502 Bad Gateway";
	else if (strcmp(reason, "rate") == 0 || strcmp(reason, "count") == 0)
		status = "429 Too Many Requests";
	else if (strcmp(reason, "bad-request") == 0)
		status = "400 Bad Request";
	text_sanitize(text, strlen(text));
	buffer_printf(to_guest,
		      "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
		      "Content-Length: %zu\r\nConnection: close\r\n\r\n%s\n",
		      status, strlen(text) + 1, text);
	return true;
}
