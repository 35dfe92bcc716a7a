/* One request with libcurl, on a connection that is kept for the next. */
#pragma once

#include <curl/curl.h>

#include "base/buffer.h"
#include "service/util.h"

struct web_request {
	const char *method, *url;
	const char *const *headers; /* ends with NULL; or is NULL */
	const void *body;
	size_t body_len, answer_max;
	long silence_max_s;
	void (*configure)(CURL *curl, const void *context); /* may be NULL */
	const void *context;
};

struct web_answer {
	struct buffer body; /* with a NUL that is not counted */
	json_t *headers;    /* by their names in lower case */
};

void web_answer_free(struct web_answer *answer);
#define scoped_answer scoped(web_answer_free) struct web_answer

/* Returns the status. */
must_check int web_ask(const struct web_request *request, struct web_answer *answer, struct err *e);
