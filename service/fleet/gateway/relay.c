#include "service/fleet/gateway/relay.h"

#define ASK_TIMEOUT_NS (30 * NS_PER_S)

static void end_try(struct relay *relay)
{
	peer_end(&relay->passage, relay->node);
	json_decref(relay->node);
	relay->node = NULL;
}

static void relay_free(void *state)
{
	struct relay *relay = state;

	end_try(relay);
	free(relay->sandbox);
}

struct relay *relay_begin(struct call *call, bool is_streamed)
{
	struct relay *relay = call->state = xzalloc(sizeof(*relay));

	*relay = (struct relay){ .passage = PASSAGE_INIT, .is_streamed = is_streamed };
	call->free_state = relay_free;
	return relay;
}

static int begin_head(struct passage *passage, const struct call *call, struct buffer *head,
		      struct err *e)
{
	const char *const ours[] = { settings.certificate ? "X-Forwarded-Proto" : NULL, NULL };

	if (passage_begin_head(passage, call, ours, head, e) < 0)
		return -1;
	if (settings.certificate)
		buffer_printf(head, "X-Forwarded-Proto: https\r\n");
	if (call->tenant)
		buffer_printf(head, TENANT_HEADER ": %s\r\n", call->tenant);
	return 0;
}

static bool has_body(const struct call *call)
{
	const char *length = call_header(call, "Content-Length") ?: "";

	return call_header(call, "Transfer-Encoding") || length[strspn(length, "0")];
}

static int outcome_of(const struct passage *passage)
{
	const char *fault = passage_header(passage, FAULT_HEADER);
	uint64_t status;

	if (fault && parse_u64(fault, strlen(fault), 599, &status))
		return (int)status;
	return fault ? OUTCOME_ABSENT : OUTCOME_TAKEN;
}

/* A streamed body cannot be sent twice, so the node is asked first whether it wants it. */
int relay_try(struct call *call, json_t *node, struct err *e)
{
	struct relay *relay = call->state;
	struct passage *passage = &relay->passage;
	const bool asks_first = relay->is_streamed && has_body(call);
	scoped_buffer head = { 0 };

	end_try(relay);
	relay->node = json_incref(node);
	if (begin_head(passage, call, &head, e) < 0)
		return -1;
	if (asks_first) {
		passage_frame_body(passage, call, &head);
		buffer_printf(&head, "Expect: 100-continue\r\n");
	} else if (call_header(call, "Content-Length") || call->body.len) {
		buffer_printf(&head, "Content-Length: %zu\r\n", call->body.len);
	}
	if (relay->is_in_bucket)
		buffer_printf(&head, IN_BUCKET_HEADER ": 1\r\n");
	if (call_header(call, "Upgrade"))
		buffer_printf(&head, "Connection: Upgrade\r\n");

	if (peer_begin(passage, node, &head, e) < 0) {
		end_try(relay);
		return e->errnum == STATUS_CALLER_GONE ? -1 : OUTCOME_UNREACHED;
	}

	const int status = passage_send(passage, call->body.bytes, call->body.len, e) ?:
				   passage_await_head(passage, asks_first, e);
	if (status < 0) {
		/* The node may have carried it out before it went. */
		const bool can_repeat = asks_first || strcmp(call->method, "GET") == 0;

		end_try(relay);
		return can_repeat && e->errnum != STATUS_CALLER_GONE ? OUTCOME_UNREACHED : -1;
	}
	relay->is_answered = status != HTTP_STATUS_CONTINUE;
	passage->stops_sending |= asks_first && relay->is_answered;

	const int outcome = outcome_of(passage);
	call->is_vouched_for = outcome == OUTCOME_TAKEN;
	return outcome;
}

int relay_ask(const struct call *call, json_t *node, json_t **page, bool *has_more, struct err *e)
{
	struct passage passage = PASSAGE_INIT;
	scoped_buffer head = { 0 };

	passage.deadline = monotonic_ns() + ASK_TIMEOUT_NS;
	if (begin_head(&passage, call, &head, e) < 0)
		return -1;
	*page = peer_begin(&passage, node, &head, e) < 0 ? NULL : peer_take_json(&passage, e);
	*has_more = passage_header(&passage, "X-Next-Token");

	const int outcome = *page				   ? OUTCOME_TAKEN :
			    passage_header(&passage, FAULT_HEADER) ? -1 :
								     OUTCOME_UNREACHED;
	peer_end(&passage, node);
	return outcome;
}

int relay_receive(struct call *call, const void *bytes, size_t len, struct err *e)
{
	struct relay *relay = call->state;

	if (relay->is_answered && call->received > DISCARDED_MAX)
		return refuse(e, 413, "the node has refused the request; send no more of it");
	/* The node has hung up, as it does when a key is revoked. */
	if (relay->passage.stops_sending)
		call_discharge(call);
	return passage_send_body(&relay->passage, bytes, len, e);
}

int relay_reply(struct call *call, struct err *e)
{
	struct relay *relay = call->state;

	if (!relay->is_answered && (passage_send_body(&relay->passage, "", 0, e) < 0 ||
				    passage_await_head(&relay->passage, false, e) < 0))
		return -1;
	return passage_reply(call, e);
}
