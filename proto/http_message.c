#include "proto/http_message.h"

#include <ctype.h>

#define SKIP_BODY 1

static struct http_message *message_of(llhttp_t *parser)
{
	return container_of(parser, struct http_message, parser);
}

static int reject(llhttp_t *parser, const char *why)
{
	llhttp_set_error_reason(parser, why);
	return HPE_USER;
}

/* The head is serialized again, so none of its bytes may end a line or confuse a server. */
static int append_to_head(llhttp_t *parser, struct buffer *to, const char *at, size_t len,
			  int (*is_valid)(int))
{
	const struct http_message *message = message_of(parser);

	if (message->has_head)
		return 0;
	if (message->text.len + message->headers.len + len > HTTP_HEAD_MAX)
		return reject(parser, "Its head is over 128 KiB");
	for (size_t i = 0; i < len; i++) {
		if (!is_valid((unsigned char)at[i]))
			return reject(parser, "Its head has a character that HTTP forbids there");
	}
	buffer_append(to, at, len);
	return 0;
}

static int is_text_byte(int byte)
{
	return byte == '\t' || !iscntrl(byte);
}

static int is_target_byte(int byte)
{
	return !iscntrl(byte) && byte != ' ';
}

static int is_token_byte(int byte)
{
	return isalnum(byte) || (byte && strchr("!#$%&'*+-.^_`|~", byte));
}

static int on_target(llhttp_t *parser, const char *at, size_t len)
{
	return append_to_head(parser, &message_of(parser)->text, at, len, is_target_byte);
}

static int on_reason(llhttp_t *parser, const char *at, size_t len)
{
	return append_to_head(parser, &message_of(parser)->text, at, len, is_text_byte);
}

static int on_name(llhttp_t *parser, const char *at, size_t len)
{
	return append_to_head(parser, &message_of(parser)->headers, at, len, is_token_byte);
}

static int on_value(llhttp_t *parser, const char *at, size_t len)
{
	return append_to_head(parser, &message_of(parser)->headers, at, len, is_text_byte);
}

static int on_part_end(llhttp_t *parser)
{
	struct http_message *message = message_of(parser);
	struct buffer *headers = &message->headers;

	if (message->has_head)
		return 0;
	while (headers->len && isblank(headers->bytes[headers->len - 1]))
		headers->len--;
	buffer_append_u8(headers, '\0');
	return 0;
}

static int on_head_end(llhttp_t *parser)
{
	struct http_message *message = message_of(parser);
	const int status = parser->status_code;
	const bool has_no_body = parser->type == HTTP_RESPONSE &&
				 (message->answers_head || status < HTTP_STATUS_OK ||
				  status == HTTP_STATUS_NO_CONTENT ||
				  status == HTTP_STATUS_NOT_MODIFIED);

	buffer_append_u8(&message->text, '\0');
	message->has_head = true;
	message->is_chunked = !has_no_body && (parser->flags & F_CHUNKED);
	message->has_length = parser->flags & F_CONTENT_LENGTH;
	message->length = parser->content_length;
	return has_no_body ? SKIP_BODY : 0;
}

static int on_body(llhttp_t *parser, const char *at, size_t len)
{
	buffer_append(&message_of(parser)->body, at, len);
	return 0;
}

static int on_end(llhttp_t *parser)
{
	message_of(parser)->is_complete = true;
	return HPE_PAUSED;
}

void http_message_free(struct http_message *message)
{
	buffer_free(&message->text);
	buffer_free(&message->headers);
	buffer_free(&message->body);
}

void http_message_begin(struct http_message *message, llhttp_type_t type)
{
	static const llhttp_settings_t settings = {
		.on_url = on_target,
		.on_status = on_reason,
		.on_header_field = on_name,
		.on_header_field_complete = on_part_end,
		.on_header_value = on_value,
		.on_header_value_complete = on_part_end,
		.on_headers_complete = on_head_end,
		.on_body = on_body,
		.on_message_complete = on_end,
	};

	http_message_free(message);
	*message = (struct http_message){ 0 };
	llhttp_init(&message->parser, type, &settings);
}

int http_message_feed(struct http_message *message, struct buffer *input, struct err *e)
{
	const char *bytes = (const char *)input->bytes;
	llhttp_t *parser = &message->parser;

	if (!input->len || message->is_complete)
		return 0;

	const llhttp_errno_t result = llhttp_execute(parser, bytes, input->len);
	if (result != HPE_OK && result != HPE_PAUSED)
		return fail(e, "%s", llhttp_get_error_reason(parser) ?: llhttp_errno_name(result));
	if (message->has_head && parser->http_major != 1)
		return fail(e, "It is not HTTP/1");
	buffer_consume(input, result == HPE_OK ? input->len :
						 (size_t)(llhttp_get_error_pos(parser) - bytes));
	return 0;
}

bool http_message_next_header(const struct http_message *message, struct http_header *header)
{
	const char *first = (const char *)message->headers.bytes;
	const size_t name = header->name ? strchr(header->value, '\0') + 1 - first : 0;
	const size_t value = name < message->headers.len ? name + strlen(first + name) + 1 :
							   SIZE_MAX;

	if (value >= message->headers.len)
		return false;
	*header = (struct http_header){ .name = first + name, .value = first + value };
	return true;
}
