#include "service/http/connect_rpc.h"

#include <arpa/inet.h>

#define STREAM_TYPE "application/connect+json"
#define KEEPALIVE_MAX_S 50

enum { ENVELOPE_MESSAGE = 0, ENVELOPE_END = 2 };

struct envelope {
	uint8_t flags;
	uint32_t len; /* big-endian */
} __attribute__((packed));

int rpc_take_envelope(struct request *req, json_t **message, struct err *e)
{
	struct buffer *input = &req->body;
	struct envelope envelope;

	if (input->len < sizeof(envelope))
		return 0;
	memcpy(&envelope, input->bytes, sizeof(envelope));

	const size_t len = ntohl(envelope.len);
	if (envelope.flags != ENVELOPE_MESSAGE)
		return fail_as(e, ERR_UNSUPPORTED,
			       "Wick does not support compressed messages; turn that off");
	if (len > JSON_BODY_MAX)
		return fail_as(e, ERR_TOO_LARGE, "a message is over %" PRIu64 " MiB; split it",
			       JSON_BODY_MAX / MiB);
	if (input->len - sizeof(envelope) < len)
		return budget_take_memory(&req->budget, 2 * input->len, e);
	*message = request_parse_json(req, input->bytes + sizeof(envelope), len, e);
	buffer_consume(input, sizeof(envelope) + len);
	return *message ? 1 : -1;
}

static void send_envelope(struct request *req, uint8_t flags, json_t *message)
{
	json_auto_t *owned = message;
	const size_t at = req->reply.len;
	struct envelope envelope = { .flags = flags };

	buffer_append(&req->reply, &envelope, sizeof(envelope));
	json_append(&req->reply, owned);
	envelope.len = htonl(req->reply.len - at - sizeof(envelope));
	memcpy(req->reply.bytes + at, &envelope, sizeof(envelope));
}

void rpc_send(struct request *req, json_t *message)
{
	send_envelope(req, ENVELOPE_MESSAGE, message);
}

int rpc_reply_stream(struct request *req, request_fn *produce)
{
	if (!produce)
		rpc_end_stream(req, NULL);
	return reply_stream(req, 200, STREAM_TYPE, produce);
}

static json_t *describe_error(const struct err *e, int *status)
{
	return json_pack("{ss so}", "code", connect_code_of(e, status), "message",
			 json_printable(e->text));
}

void rpc_reply_failure(struct request *req, const struct err *e)
{
	int status;

	if (req->route->dialect == DIALECT_RPC) {
		json_t *error = describe_error(e, &status);

		reply_json(req, status, error);
	} else {
		rpc_end_stream(req, e);
		reply_stream(req, 200, STREAM_TYPE, NULL);
	}
}

void rpc_end_stream(struct request *req, const struct err *e)
{
	json_t *error = e ? describe_error(e, &(int){ 0 }) : NULL;

	send_envelope(req, ENVELOPE_END, json_pack("{so*}", "error", error));
}

static uint64_t number_in_header(const struct request *req, const char *name, uint64_t max)
{
	const char *text = request_header(req, name) ?: "";
	uint64_t number;

	return parse_u64(text, strlen(text), max, &number) ? number : 0;
}

uint64_t rpc_timeout_ms(const struct request *req)
{
	return number_in_header(req, "Connect-Timeout-Ms", 366 * DAY_MS);
}

uint64_t rpc_next_keepalive(const struct request *req)
{
	const uint64_t asked_s = number_in_header(req, "Keepalive-Ping-Interval", KEEPALIVE_MAX_S);

	return monotonic_ns() + (asked_s ?: KEEPALIVE_MAX_S) * NS_PER_S;
}
