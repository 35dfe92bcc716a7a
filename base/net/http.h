/* A strict parser for the head of an HTTP/1 request: the small subset that Wick needs. */
#pragma once

#include "base/err.h"

#define HTTP_LINE_MAX 1024 /* with its CRLF */
#define HTTP_HEAD_MAX 16384

enum http_method { HTTP_GET, HTTP_PUT, HTTP_PATCH, HTTP_DELETE };

struct http_head {
	enum http_method method;
	char path[HTTP_LINE_MAX];
	size_t len; /* of the head, up to where the body starts */
	size_t body_len;
	bool expects_continue, is_version_1_0;
	bool is_unsupported; /* it was refused for its method or its version */
};

struct http_text {
	const char *at;
	size_t len;
};

bool http_text_equals(struct http_text slice, const char *text);

const char *http_method_name(enum http_method method);

/* Returns 1 once @bytes hold a whole head, 0 if more must come, and -1 if they never can. */
int http_parse_head(const char *bytes, size_t len, size_t body_max, struct http_head *head,
		    struct err *e);

/* Finds the first header of this name, in any case, in @bytes that parsed as @head. */
must_check bool http_find_header(const char *bytes, const struct http_head *head, const char *name,
				 struct http_text *value);
