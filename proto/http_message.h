/* Parses one HTTP/1 request or response with llhttp, and admits fewer bytes than llhttp does. */
#pragma once

#include <llhttp.h>
#include <string.h>

#include "base/buffer.h"
#include "base/err.h"

#define HTTP_HEAD_MAX (128 * KiB)

struct http_message {
	llhttp_t parser;
	bool answers_head; /* set by the owner: a response to HEAD has no body */

	/* These are valid once has_head is set. */
	struct buffer text;    /* the request's target, or the reason phrase */
	struct buffer headers; /* names and values, each ended by a NUL */
	bool is_chunked, has_length;
	uint64_t length;

	struct buffer body; /* what has arrived, until the owner takes it; without trailers */
	bool has_head, is_complete;
};

/* Prepares a zeroed or used struct for the next message. */
void http_message_begin(struct http_message *message, llhttp_type_t type);
void http_message_free(struct http_message *message);

/* Takes no more from @input than belongs to the message. */
must_check int http_message_feed(struct http_message *message, struct buffer *input, struct err *e);

struct http_header {
	const char *name, *value;
};

/* Iterates over the headers. Begin with a zeroed @header. */
bool http_message_next_header(const struct http_message *message, struct http_header *header);

static inline bool http_header_is(const struct http_header *header, const char *name)
{
	return strcasecmp(header->name, name) == 0;
}
