/* One HTTP exchange with a server behind us: a guest's, or for a gateway a node. */
#pragma once

#include "proto/http_message.h"
#include "service/http/request.h"
#include "service/http/tls_socket.h"

struct passage {
	struct link link;
	struct pollfd cancel;
	uint64_t deadline; /* or 0 */
	const char *title; /* of the server */
	char *silence;	   /* what to say if it hangs up */
	int fault_status;

	bool is_chunked, answers_head, stops_sending, has_ended;
	struct buffer input;
	struct http_message response;
};

#define PASSAGE_INIT { LINK_INIT, .cancel.fd = -1 }
void passage_free(struct passage *passage);
#define scoped_passage scoped(passage_free) struct passage

/* Fails with its silence. */
int passage_refuse_silent(const struct passage *passage, struct err *e);
must_check int passage_await_input(struct passage *passage, struct err *e);
must_check int passage_send(struct passage *passage, const void *bytes, size_t len, struct err *e);
/* Frames it as the request's head has said. No bytes end the body. */
must_check int passage_send_body(struct passage *passage, const void *bytes, size_t len,
				 struct err *e);
/* Returns the status of the final answer, or of a 100 if that @is_expected. */
must_check int passage_await_head(struct passage *passage, bool is_expected, struct err *e);
/* Of the answer; or NULL. */
const char *passage_header(const struct passage *passage, const char *name);
/* Returns 1 with more in the response's body, or 0 with the last of it. */
must_check int passage_await_body(struct passage *passage, struct err *e);

/* The request's line, and its headers but for those in @ours and those that frame it. */
must_check int passage_begin_head(struct passage *passage, const struct call *call,
				  const char *const *ours, struct buffer *head, struct err *e);
/* For a body that is passed on as it comes. */
void passage_frame_body(struct passage *passage, const struct call *call, struct buffer *head);

/* Makes the answer the call's, whose state must begin with the passage. */
must_check int passage_reply(struct call *call, struct err *e);
