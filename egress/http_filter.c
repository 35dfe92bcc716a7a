#include "egress/http_filter.h"

#include <inttypes.h>

#include "base/text.h"

void http_filter_init(struct http_filter *filter)
{
	http_message_begin(&filter->request, HTTP_REQUEST);
	http_message_begin(&filter->response, HTTP_RESPONSE);
	filter->mask.needles = filter->secrets ? &filter->secrets->needles : NULL;
}

void http_filter_free(struct http_filter *filter)
{
	http_message_free(&filter->request);
	http_message_free(&filter->response);
	buffer_free(&filter->mask.held);
}

static int check_authority(const struct http_filter *filter, const char *text, size_t len,
			   struct refusal *refusal)
{
	if (!filter->checks_host || host_is_authority(&filter->target->host, text, len))
		return 0;
	return deny(refusal, "host", "a request names another host, '%.*s'; connect to that one",
		    (int)min_u64(len, HOST_NAME_SIZE), text);
}

/* Reduces an absolute URL to its path. */
static int find_path(struct http_filter *filter, struct refusal *refusal)
{
	const char *text = (char *)filter->request.text.bytes, *authority = strstr(text, "://");
	const llhttp_method_t method = filter->request.parser.method;

	if (method == HTTP_CONNECT)
		return deny(refusal, "request",
			    "CONNECT would lead to another host; connect to that one");
	if (method == HTTP_TRACE && filter->secrets)
		return deny(refusal, "request", "TRACE would send credentials back");
	if (*text != '/' && authority) {
		authority += strlen("://");
		text = authority + strcspn(authority, "/");
		if (check_authority(filter, authority, text - authority, refusal) < 0)
			return -1;
		text = *text ? text : "/";
	}
	if (*text != '/' && (strcmp(text, "*") != 0 || filter->proxy_headers))
		return deny(refusal, "bad-request", "a request has no path");
	filter->line = (struct request_line){ .method = llhttp_method_name(method), .path = text };
	return 0;
}

/* Returns the number of Host headers, which is 0 or 1. */
static int check_headers(struct http_filter *filter, struct refusal *refusal)
{
	const struct http_message *request = &filter->request;
	size_t hosts = 0;

	for (struct http_header header = { 0 }; http_message_next_header(request, &header);) {
		if (http_header_is(&header, "Host") &&
		    check_authority(filter, header.value, strlen(header.value), refusal) < 0)
			return -1;
		if (http_header_is(&header, "Transfer-Encoding") &&
		    (strcasecmp(header.value, "chunked") != 0 || request->parser.http_minor == 0))
			return deny(
				refusal, "bad-request",
				"a request has another transfer coding than HTTP/1.1's chunked");
		hosts += http_header_is(&header, "Host");
		filter->line.offers_websocket |= request->parser.method == HTTP_GET &&
						 http_header_is(&header, "Upgrade") &&
						 strcasecmp(header.value, "websocket") == 0;
		filter->line.overrides_method |= header_overrides_method(header.name);
	}
	if (hosts > 1)
		return deny(refusal, "host", "a request has several Host headers");
	return (int)hosts;
}

/* An upgrade other than to WebSocket would hide later requests. Compression would hide a secret. */
static bool is_forwarded(const struct http_filter *filter, const struct http_header *header)
{
	if (http_header_is(header, "Content-Length") || http_header_is(header, "Transfer-Encoding"))
		return false;
	if (secrets_replace_header(filter->secrets, filter->injected, header->name))
		return false;
	if (http_header_is(header, "Upgrade"))
		return filter->line.offers_websocket && strcasecmp(header->value, "websocket") == 0;
	if (http_header_is(header, "Proxy-Authorization"))
		return !filter->proxy_headers;
	return !filter->secrets ||
	       !(http_header_is(header, "Accept-Encoding") || http_header_is(header, "TE") ||
		 http_header_is(header, "Sec-WebSocket-Extensions"));
}

static int write_request_head(struct http_filter *filter, bool has_host, struct buffer *to,
			      struct refusal *refusal)
{
	const struct http_message *request = &filter->request;
	const size_t max = to->len + 2 * HTTP_HEAD_MAX;
	char text[TARGET_TEXT_SIZE];
	const char *authority = target_format(filter->target, text);

	buffer_printf(to, "%s %s%s%s HTTP/1.%d\r\n", filter->line.method,
		      filter->proxy_headers ? "http://" : "",
		      filter->proxy_headers ? authority : "", filter->line.path,
		      request->parser.http_minor != 0);
	if (!has_host)
		buffer_printf(to, "Host: %s\r\n", authority);
	for (struct http_header header = { 0 }; http_message_next_header(request, &header);) {
		if (!is_forwarded(filter, &header))
			continue;
		buffer_printf(to, "%s: ", header.name);
		if (filter->injected)
			filter->secrets_used |= secrets_substitute(filter->secrets,
								   filter->injected, header.value,
								   to, max);
		else
			buffer_append(to, header.value, strlen(header.value));
		buffer_append(to, "\r\n", 2);
		if (to->len > max)
			return deny(refusal, "bad-request", "a request's head is over 256 KiB");
	}
	filter->secrets_used |= secrets_add_headers(filter->secrets, filter->injected, to);
	if (request->is_chunked)
		buffer_printf(to, "Transfer-Encoding: chunked\r\n");
	else if (request->has_length)
		buffer_printf(to, "Content-Length: %" PRIu64 "\r\n", request->length);
	buffer_printf(to, "%s%s\r\n", filter->secrets ? "Accept-Encoding: identity\r\n" : "",
		      filter->proxy_headers ?: "");
	return 0;
}

static int forward_request_head(struct http_filter *filter, struct buffer *to,
				struct refusal *refusal)
{
	if (find_path(filter, refusal) < 0)
		return -1;

	const int has_host = check_headers(filter, refusal);
	if (has_host < 0 ||
	    policy_check_request(filter->policy, filter->target, &filter->line, true, refusal) < 0)
		return -1;
	filter->request_count++;
	filter->response.answers_head = filter->request.parser.method == HTTP_HEAD;
	return write_request_head(filter, has_host, to, refusal);
}

static void move_bytes(struct buffer *from, struct buffer *to)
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
	move_bytes(&message->body, to);
	if (has_chunk)
		buffer_append(to, "\r\n", 2);
	if (message->is_chunked && message->is_complete)
		buffer_printf(to, "0\r\n\r\n");
}

int http_filter_requests(struct http_filter *filter, struct buffer *input, struct buffer *to_server,
			 struct refusal *refusal)
{
	struct http_message *request = &filter->request;
	struct err e;

	if (filter->is_websocket) {
		move_bytes(input, to_server);
		return 0;
	}
	if (request->is_complete && filter->has_responded) {
		http_message_begin(request, HTTP_REQUEST);
		filter->line = (struct request_line){ 0 };
		filter->has_responded = false;
	}
	if (request->is_complete)
		return 0;
	if (http_message_feed(request, input, &e) < 0)
		return deny(refusal, "bad-request", "a request is malformed: %s", e.text);
	if (request->has_head && !filter->line.method &&
	    forward_request_head(filter, to_server, refusal) < 0)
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

static void write_response_head(struct http_filter *filter, struct buffer *to)
{
	const struct http_message *response = &filter->response;
	scoped_buffer head = { 0 };

	buffer_printf(&head, "HTTP/1.%d %03d %s\r\n", response->parser.http_minor,
		      response->parser.status_code, (char *)response->text.bytes);
	for (struct http_header header = { 0 }; http_message_next_header(response, &header);)
		buffer_printf(&head, "%s: %s\r\n", header.name, header.value);
	buffer_append(&head, "\r\n", 2);
	mask_apply(&filter->mask, &head, true);
	move_bytes(&head, to);
	filter->in_response = true;
}

static int end_response(struct http_filter *filter, struct refusal *refusal)
{
	struct http_message *response = &filter->response;
	const bool is_final = response->parser.status_code >= HTTP_STATUS_OK;
	const bool answers_head = response->answers_head && !is_final;

	if (response->parser.status_code == HTTP_STATUS_SWITCHING_PROTOCOLS) {
		if (!filter->line.offers_websocket || !filter->request.is_complete)
			return fail_with(refusal, "bad-response",
					 "it has changed protocols unasked");
		filter->is_websocket = true;
		return 0;
	}
	filter->has_responded |= is_final && filter->line.method;
	filter->in_response = false;
	http_message_begin(response, HTTP_RESPONSE);
	response->answers_head = answers_head;
	return 0;
}

int http_filter_responses(struct http_filter *filter, struct buffer *input, bool has_ended,
			  struct buffer *to_guest, struct refusal *refusal)
{
	struct http_message *response = &filter->response;
	struct err e;

	while (!filter->is_websocket) {
		if (http_message_feed(response, input, &e) < 0)
			return fail_with(refusal, "bad-response", "a response is malformed: %s",
					 e.text);
		if (!response->has_head)
			return 0;
		if (!filter->in_response && filter->secrets_used && is_compressed(response))
			return fail_with(
				refusal, "bad-response",
				"it has compressed a response unasked, which may hide a secret");
		if (!filter->in_response)
			write_response_head(filter, to_guest);

		/* If a body is cut short, its held-back tail is never sent. */
		const bool ends_here = has_ended && !response->is_chunked && !response->has_length;
		mask_apply(&filter->mask, &response->body, response->is_complete || ends_here);
		write_body(response, to_guest);
		if (!response->is_complete)
			return 0;
		if (end_response(filter, refusal) < 0)
			return -1;
	}
	if (filter->secrets)
		mask_websocket_frames(&filter->mask, input, to_guest);
	else
		move_bytes(input, to_guest);
	if (has_ended)
		buffer_free(input);
	return 0;
}

bool http_filter_write_error(const struct http_filter *filter, const struct refusal *refusal,
			     struct buffer *to_guest)
{
	const char *reason = refusal->reason, *status = "403 Forbidden";
	scoped_heap char *text = xasprintf("Wick's proxy: %s: %s", filter->target->host.name,
					   refusal->e.text);

	if (filter->in_response || filter->has_responded)
		return !filter->in_response;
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
