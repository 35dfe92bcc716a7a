/*
 * HTTP between a guest and one server. Each request is checked and then written anew, so the server
 * cannot read it otherwise than we did. The next is read only once it has been answered.
 */
#pragma once

#include "egress/frames.h"
#include "egress/policy.h"
#include "egress/secrets.h"
#include "proto/http_message.h"

struct exchange {
	/* Set by the owner. */
	const struct policy *policy;
	const struct target *target;
	const struct secrets *secrets; /* which are masked; or NULL */
	uint64_t filled_in;	       /* those of them that this server gets */
	bool checks_host;
	const char *proxy_headers; /* not NULL if the server is a company's proxy */

	struct http_message request, response;
	struct request_line line; /* of the request under way; or zeroed */
	bool is_answering, is_answered, is_websocket;
	struct mask mask;
	struct frames frames;

	uint64_t request_count, secrets_used;
};

void exchange_begin(struct exchange *exchange);
void exchange_free(struct exchange *exchange);

/* These take what they can from @input. After a refusal, nothing more may be passed on. */
must_check int exchange_from_guest(struct exchange *exchange, struct buffer *input,
				   struct buffer *to_server, struct refusal *refusal);
must_check int exchange_from_server(struct exchange *exchange, struct buffer *input, bool has_ended,
				    struct buffer *to_guest, struct refusal *refusal);

/* Answers with the refusal, if an answer is due. Fails in the middle of another. */
must_check bool exchange_explain(const struct exchange *exchange, const struct refusal *refusal,
				 struct buffer *to_guest);
