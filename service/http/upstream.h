/* Proxies one request to an upstream server: a guest's, or at a gateway a node. */
#pragma once

#include "proto/http_message.h"
#include "service/http/server.h"
#include "service/http/tls_socket.h"

#define FLEET_HEADER "Wick-Fleet-" /* begins the headers between a gateway and a node */

struct upstream {
	struct tls_socket socket;
	struct pollfd cancel;
	uint64_t deadline;	  /* or 0 */
	const char *title;	  /* names the server in messages */
	char *hangup_message;	  /* for a server that hangs up or times out */
	enum err_code fault_code; /* of every failure that is the server's */

	bool is_chunked, answers_head, stops_sending, has_ended;
	struct buffer input;
	struct http_message response;
};

#define UPSTREAM_INIT { .socket = TLS_SOCKET_INIT, .cancel.fd = -1 }
void upstream_free(struct upstream *upstream);

int upstream_fail_silent(const struct upstream *upstream, struct err *e);
must_check int upstream_send(struct upstream *upstream, const void *bytes, size_t len,
			     struct err *e);
/* Frames the bytes as the request's head has announced. A @len of 0 ends the body. */
must_check int upstream_send_body(struct upstream *upstream, const void *bytes, size_t len,
				  struct err *e);
/* Returns the status of the final response, or of a 100 if that @is_expected. */
must_check int upstream_await_head(struct upstream *upstream, bool is_expected, struct err *e);
/* Returns a header of the response; or NULL. */
const char *upstream_header(const struct upstream *upstream, const char *name);
/* Returns 1 with more in the response's body, or 0 with the last of it. */
must_check int upstream_await_body(struct upstream *upstream, struct err *e);

/* Writes the request's line and headers, but not the @omitted and the hop-by-hop headers. */
must_check int upstream_begin_head(struct upstream *upstream, const struct request *req,
				   const char *const *omitted, struct buffer *head, struct err *e);
/* Adds the framing for a body that is passed on as it arrives. */
void upstream_frame_body(struct upstream *upstream, const struct request *req, struct buffer *head);
/* Passes the response on to the client. The request's state must begin with the upstream. */
must_check int upstream_reply(struct request *req, struct err *e);
