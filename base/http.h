/* A strict parser for the head of an HTTP/1 request: the small subset that the API needs. */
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
	bool expects_continue;
};

const char *http_method_name(enum http_method method);

/* Returns 1 once @bytes hold a whole head, 0 if more must come, and -1 if they never can. */
int http_parse_head(const char *bytes, size_t len, size_t body_max, struct http_head *head,
		    struct err *e);
