/* One HTTP exchange with a server behind us: a guest's, or for a gateway a node. */
#pragma once

#include "proto/http_message.h"
#include "service/http/request.h"
#include "service/http/tls_socket.h"

struct upstream {
	struct tls_socket socket;
	struct pollfd cancel;
	uint64_t deadline; /* or 0 */
	const char *title; /* of the server */
	char *silence;	   /* what to say if it hangs up */
	enum err_code fault_code;

	bool is_chunked, answers_head, stops_sending, has_ended;
	struct buffer input;
	struct http_message response;
};

#define UPSTREAM_INIT { TLS_SOCKET_INIT, .cancel.fd = -1 }
void upstream_free(struct upstream *upstream);
#define scoped_upstream scoped(upstream_free) struct upstream

/* Fails with its silence. */
int upstream_fail_silent(const struct upstream *upstream, struct err *e);
must_check int upstream_await_input(struct upstream *upstream, struct err *e);
must_check int upstream_send(struct upstream *upstream, const void *bytes, size_t len,
			     struct err *e);
/* Frames it as the request's head has said. No bytes end the body. */
must_check int upstream_send_body(struct upstream *upstream, const void *bytes, size_t len,
				  struct err *e);
/* Returns the status of the final answer, or of a 100 if that @is_expected. */
must_check int upstream_await_head(struct upstream *upstream, bool is_expected, struct err *e);
/* Of the answer; or NULL. */
const char *upstream_header(const struct upstream *upstream, const char *name);
/* Returns 1 with more in the response's body, or 0 with the last of it. */
must_check int upstream_await_body(struct upstream *upstream, struct err *e);

/* The request's line, and its headers but for those in @ours and those that frame it. */
must_check int upstream_begin_head(struct upstream *upstream, const struct request *req,
				   const char *const *ours, struct buffer *head, struct err *e);
/* For a body that is passed on as it comes. */
void upstream_frame_body(struct upstream *upstream, const struct request *req, struct buffer *head);

/* Makes the answer the call's, whose state must begin with the upstream. */
must_check int upstream_reply(struct request *req, struct err *e);
