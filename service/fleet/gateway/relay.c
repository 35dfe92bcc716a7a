#include "service/fleet/gateway/relay.h"

#define PAGE_TIMEOUT_NS (30 * NS_PER_S)

static void end_try(struct relay *relay)
{
	peer_end(&relay->upstream, relay->node);
	json_decref(relay->node);
	relay->node = NULL;
}

static void relay_free(void *state)
{
	struct relay *relay = state;

	end_try(relay);
	free(relay->sandbox);
}

struct relay *relay_begin(struct request *req, bool is_streamed)
{
	struct relay *relay = req->state = xzalloc(sizeof(*relay));

	*relay = (struct relay){ .upstream = UPSTREAM_INIT, .is_streamed = is_streamed };
	req->free_state = relay_free;
	return relay;
}

static int begin_head(struct upstream *upstream, const struct request *req, struct buffer *head,
		      struct err *e)
{
	const char *const omitted[] = { req->server->certificate ? "X-Forwarded-Proto" : NULL,
					NULL };

	if (upstream_begin_head(upstream, req, omitted, head, e) < 0)
		return -1;
	if (req->server->certificate)
		buffer_printf(head, "X-Forwarded-Proto: https\r\n");
	if (req->tenant)
		buffer_printf(head, TENANT_HEADER ": %s\r\n", req->tenant);
	return 0;
}

static bool has_body(const struct request *req)
{
	const char *length = request_header(req, "Content-Length") ?: "";

	return request_header(req, "Transfer-Encoding") || length[strspn(length, "0")];
}

static enum outcome outcome_of(const struct upstream *upstream)
{
	const char *fault = upstream_header(upstream, FAULT_HEADER);
	uint64_t status;

	if (!fault)
		return OUTCOME_TAKEN;
	if (!parse_u64(fault, strlen(fault), 599, &status))
		return OUTCOME_ABSENT;

	const enum err_code code = err_code_of_status((json_int_t)status);
	if (code == ERR_OTHER || code == ERR_UNAVAILABLE)
		return OUTCOME_NODE_FAULT;
	return code == ERR_UNAUTHENTICATED ? OUTCOME_UNAUTHENTICATED : OUTCOME_REFUSED;
}

/* A streamed body cannot be sent twice, so the node is asked first whether it wants it. */
int relay_try(struct request *req, json_t *node, struct err *e)
{
	struct relay *relay = req->state;
	struct upstream *upstream = &relay->upstream;
	const bool expects_continue = relay->is_streamed && has_body(req);
	scoped_buffer head = { 0 };

	end_try(relay);
	relay->node = json_incref(node);
	if (begin_head(upstream, req, &head, e) < 0)
		return -1;
	if (expects_continue) {
		upstream_frame_body(upstream, req, &head);
		buffer_printf(&head, "Expect: 100-continue\r\n");
	} else if (request_header(req, "Content-Length") || req->body.len) {
		buffer_printf(&head, "Content-Length: %zu\r\n", req->body.len);
	}
	if (relay->is_in_bucket)
		buffer_printf(&head, IN_BUCKET_HEADER ": 1\r\n");
	if (request_header(req, "Upgrade"))
		buffer_printf(&head, "Connection: Upgrade\r\n");

	if (peer_begin(upstream, node, &head, e) < 0) {
		end_try(relay);
		return e->code == ERR_CANCELLED ? -1 : OUTCOME_UNREACHED;
	}

	int status = upstream_send(upstream, req->body.bytes, req->body.len, e);
	if (status == 0)
		status = upstream_await_head(upstream, expects_continue, e);
	if (status < 0) {
		/* The node may have carried the request out before it went silent. */
		const bool can_repeat = expects_continue || strcmp(req->method, "GET") == 0;

		end_try(relay);
		return can_repeat && e->code != ERR_CANCELLED ? OUTCOME_UNREACHED : -1;
	}
	relay->is_answered = status != HTTP_STATUS_CONTINUE;
	upstream->stops_sending |= expects_continue && relay->is_answered;

	const int outcome = outcome_of(upstream);
	req->is_authorized_upstream = outcome == OUTCOME_TAKEN;
	return outcome;
}

json_t *relay_fetch_page(const void *req, json_t *node, struct err *e)
{
	struct upstream upstream = UPSTREAM_INIT;
	scoped_buffer head = { 0 };

	upstream.deadline = monotonic_ns() + PAGE_TIMEOUT_NS;
	if (begin_head(&upstream, req, &head, e) < 0)
		return NULL;

	json_t *items = peer_fetch_json(&upstream, node, &head, e);
	const bool has_more = upstream_header(&upstream, "X-Next-Token");
	const bool is_refused = !items && upstream_header(&upstream, FAULT_HEADER);
	peer_end(&upstream, node);
	return is_refused ? NULL : json_pack("{so* sb}", "items", items, "has_more", has_more);
}

int relay_receive(struct request *req, const void *bytes, size_t len, struct err *e)
{
	struct relay *relay = req->state;

	if (relay->is_answered && req->received > DISCARDED_MAX)
		return fail_as(e, ERR_TOO_LARGE,
			       "the node has refused the request; send no more of it");
	/* The node has hung up, as it does when a key is revoked. */
	if (relay->upstream.stops_sending)
		request_uncharge(req);
	return upstream_send_body(&relay->upstream, bytes, len, e);
}

int relay_reply(struct request *req, struct err *e)
{
	struct relay *relay = req->state;

	if (!relay->is_answered && (upstream_send_body(&relay->upstream, "", 0, e) < 0 ||
				    upstream_await_head(&relay->upstream, false, e) < 0))
		return -1;
	return upstream_reply(req, e);
}
