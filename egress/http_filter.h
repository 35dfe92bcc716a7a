/*
 * Filters the HTTP between a guest and one server. Each request is checked and then serialized
 * anew, so the server cannot parse it differently. The next request waits for the response.
 */
#pragma once

#include "egress/policy.h"
#include "egress/secrets.h"
#include "proto/http_message.h"

struct http_filter {
	/* Set by the owner. */
	const struct policy *policy;
	const struct target *target;
	const struct secrets *secrets; /* to mask in responses; or NULL */
	uint64_t injected;	       /* the set of secrets that this server gets */
	bool checks_host;
	const char *proxy_headers; /* not NULL if the server is the host's proxy */

	struct http_message request, response;
	struct request_line line; /* of the request under way; or zeroed */
	bool in_response, has_responded, is_websocket;
	struct mask mask;

	uint64_t request_count, secrets_used;
};

void http_filter_init(struct http_filter *filter);
void http_filter_free(struct http_filter *filter);

/* These consume what they can of @input. After a refusal, nothing more may be forwarded. */
must_check int http_filter_requests(struct http_filter *filter, struct buffer *input,
				    struct buffer *to_server, struct refusal *refusal);
must_check int http_filter_responses(struct http_filter *filter, struct buffer *input,
				     bool has_ended, struct buffer *to_guest,
				     struct refusal *refusal);

/* Writes the refusal as a response, if one is expected. Returns false in mid-response. */
must_check bool http_filter_write_error(const struct http_filter *filter,
					const struct refusal *refusal, struct buffer *to_guest);
