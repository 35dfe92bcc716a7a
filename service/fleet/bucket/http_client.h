/* Sends one HTTP request with libcurl, on a connection that is kept for the next. */
#pragma once

#include <curl/curl.h>

#include "service/util.h"

struct fetch_request {
	const char *method, *url;
	const char *const *headers; /* ends with NULL; or is NULL */
	const char *extra_header;   /* or NULL */
	const void *body;
	size_t body_len, response_max;
	long silence_max_s;
	void (*configure)(CURL *curl, const void *context); /* may be NULL */
	const void *context;
};

struct fetch_response {
	struct buffer body; /* with a NUL that is not counted */
	json_t *headers;    /* by their names in lower case */
};

void fetch_response_free(struct fetch_response *response);
#define scoped_response scoped(fetch_response_free) struct fetch_response

/* Returns the status. */
must_check int http_fetch(const struct fetch_request *request, struct fetch_response *response,
			  struct err *e);
