/* Downloads a URL into a file, with libcurl. */
#pragma once

#include <curl/curl.h>

#include "base/err.h"

struct download {
	const char *url;
	const char *accept, *authorization; /* values of those headers, or NULL */
	bool allows_plain_http;
	uint64_t size_max;
	int fd; /* gets the body, whatever the status */

	long status;
	uint64_t size;
	int write_errno;
	bool is_untrusted; /* the server's certificate failed verification */
};

bool url_is_loopback(const char *url);

/* Any HTTP status is a success. The reply's headers can then be read from @curl. */
must_check int download(CURL *curl, struct download *request, struct err *e);
