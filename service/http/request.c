#include "service/http/request.h"

#include <inttypes.h>
#include <microhttpd.h>

#include "base/base64.h"
#include "base/text.h"
#include "sandbox/exec/result.h"
#include "service/http/connect_rpc.h"

#define BASIC "Basic "
#define JSON_COST_MAX (64 * MiB)

void request_unref(struct request *req)
{
	if (req->state && req->free_state)
		req->free_state(req->state);
	free(req->state);
	talk_close(&req->talk);
	stay_end(&req->stay);
	budget_end(&req->budget);
	instance_unref(&req->instance);
	json_decref(req->json);
	buffer_free(&req->body);
	buffer_free(&req->headers);
	buffer_free(&req->reply);
	for (size_t i = 0; i < ARRAY_SIZE(req->params); i++)
		free(req->params[i]);
	free(req->tenant);
	free(req->target);
	free(req);
}

int request_charge(struct request *req, const char *account, struct err *e)
{
	if (budget_begin(&req->budget, account, e) < 0)
		return -1;
	connection_protect(req->client, *req->credential ? req->credential : NULL);
	return 0;
}

void request_uncharge(struct request *req)
{
	budget_end(&req->budget);
	connection_release(req->client);
}

json_t *request_parse_json(struct request *req, const uint8_t *text, size_t len, struct err *e)
{
	const uint64_t cost = json_cost(text, len);

	if (cost > JSON_COST_MAX)
		return fail_null(e, ERR_TOO_LARGE,
				 "the JSON has too many values; send under 100,000");
	if (budget_take_memory(&req->budget, cost, e) < 0)
		return NULL;

	json_t *json = json_parse(text, len, e);
	if (!json)
		(void)fail_as(e, ERR_INVALID, "read the body: %s", e->text);
	return json;
}

const char *request_header(const struct request *req, const char *name)
{
	return MHD_lookup_connection_value(req->connection, MHD_HEADER_KIND, name);
}

const char *request_query(const struct request *req, const char *name)
{
	return MHD_lookup_connection_value(req->connection, MHD_GET_ARGUMENT_KIND, name);
}

int request_query_number(const struct request *req, const char *name, uint64_t max,
			 uint64_t *number, struct err *e)
{
	const char *text = request_query(req, name);

	if (text && !parse_u64(text, strlen(text), max, number))
		return fail_as(e, ERR_INVALID,
			       "'%s' is invalid; give a whole number up to %" PRIu64, name, max);
	return 0;
}

struct visitor {
	void (*visit)(void *context, const char *name, const char *value);
	void *context;
};

static enum MHD_Result on_header(void *context, enum MHD_ValueKind kind, const char *name,
				 const char *value)
{
	const struct visitor *visitor = context;

	visitor->visit(visitor->context, name, value ?: "");
	return MHD_YES;
}

void request_each_header(const struct request *req,
			 void (*visit)(void *context, const char *name, const char *value),
			 void *context)
{
	MHD_get_connection_values(req->connection, MHD_HEADER_KIND, on_header,
				  &(struct visitor){ .visit = visit, .context = context });
}

char *request_origin(const struct request *req)
{
	const bool is_secure = settings.certificate ||
			       strcmp(request_header(req, "X-Forwarded-Proto") ?: "", "https") == 0;

	return xasprintf("http%s://%s", is_secure ? "s" : "",
			 request_header(req, "Host") ?: settings.domain);
}

void reply_header(struct request *req, const char *name, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	scoped_heap char *value = xvasprintf(format, args);
	va_end(args);
	buffer_append(&req->headers, name, strlen(name) + 1);
	buffer_append(&req->headers, value, strlen(value) + 1);
}

static int append_piece(const char *bytes, size_t len, void *to)
{
	buffer_append(to, bytes, len);
	return 0;
}

void json_append(struct buffer *to, json_t *json)
{
	json_dump_callback(json, append_piece, to, JSON_COMPACT | JSON_ENSURE_ASCII);
}

int reply_json(struct request *req, int status, json_t *json)
{
	json_auto_t *owned = json;

	req->status = status;
	if (owned) {
		reply_header(req, "Content-Type", "application/json");
		json_append(&req->reply, owned);
	}
	return 0;
}

int reply_stream(struct request *req, int status, const char *type, request_fn *produce)
{
	if (type)
		reply_header(req, "Content-Type", "%s", type);
	req->status = status;
	req->produce = produce;
	return 0;
}

void reply_failure(struct request *req, const struct err *e)
{
	const int status = http_status_of(e);
	/* The SDKs recognize a sandbox that is gone by a bare 502. */
	const bool is_bare = !req->route || e->code == ERR_UNREACHABLE;

	req->headers.len = req->reply.len = 0;
	req->produce = NULL;
	req->upgrade = NULL;
	if (is_bare || req->route->dialect == DIALECT_API) {
		reply_json(req, status,
			   json_pack("{si so}", "code", status, "message",
				     json_printable(e->text)));
	} else if (req->route->dialect == DIALECT_TEXT) {
		buffer_printf(&req->reply, "%s", e->text);
		text_sanitize((char *)req->reply.bytes, req->reply.len);
		reply_stream(req, status, "text/plain; charset=utf-8", NULL);
	} else {
		rpc_reply_failure(req, e);
	}
}

int guest_fail(const struct request *req, struct err *e)
{
	static const struct {
		int errnum;
		enum err_code code;
	} statuses[] = {
		{ ENOENT, ERR_NOT_FOUND },    { ESRCH, ERR_NOT_FOUND },
		{ EEXIST, ERR_CONFLICT },     { ENOTDIR, ERR_INVALID },
		{ EISDIR, ERR_INVALID },      { EINVAL, ERR_INVALID },
		{ ENOTEMPTY, ERR_INVALID },   { ENAMETOOLONG, ERR_INVALID },
		{ ELOOP, ERR_INVALID },	      { EXDEV, ERR_INVALID },
		{ EACCES, ERR_DENIED },	      { EPERM, ERR_DENIED },
		{ EROFS, ERR_DENIED },	      { EPIPE, ERR_PRECONDITION },
		{ EAGAIN, ERR_OVER_QUOTA },   { EFBIG, ERR_OVER_QUOTA },
		{ ENOSPC, ERR_NO_SPACE },     { ECANCELED, ERR_CANCELLED },
		{ ETIMEDOUT, ERR_TIMED_OUT }, { AGENT_NO_SUCH_USER, ERR_UNAUTHENTICATED },
	};
	struct record record = req->stay.record;
	struct err ignored;

	for (size_t i = 0; i < ARRAY_SIZE(statuses); i++) {
		if (statuses[i].errnum == e->errnum)
			return reclassify(e, statuses[i].code);
	}
	if (e->errnum != EHOSTDOWN)
		return -1;
	record.json = NULL;

	const int state = keeper_find_state(&record, &ignored);
	json_decref(record.json);
	if (state == SANDBOX_RUNNING)
		return -1;
	return fail_as(e, ERR_UNREACHABLE, "sandbox %s was not found running: it was %s",
		       req->instance->id,
		       state == SANDBOX_PAUSED	? "paused" :
		       state == SANDBOX_STOPPED ? "stopped" :
						  "killed");
}

int guest_start(struct request *req, const struct command_spec *command, bool is_audited,
		struct err *e)
{
	talk_close(&req->talk);
	if (talk_open(&req->talk, &req->stay.record, command, is_audited ? AUDIT_LABELS(req) : NULL,
		      e) < 0)
		return guest_fail(req, e);
	return 0;
}

char *guest_user(const struct request *req)
{
	const char *named = request_query(req, "username"),
		   *header = request_header(req, "Authorization");

	if (named && *named)
		return xstrdup(named);
	if (!header || req->is_signed || strncasecmp(header, BASIC, strlen(BASIC)) != 0)
		return NULL;

	scoped_buffer plain = { 0 };
	if (!base64_decode(header + strlen(BASIC), &plain))
		return xstrdup(header); /* which names nobody */
	buffer_append_u8(&plain, '\0');

	const int len = (int)strcspn((char *)plain.bytes, ":");
	return len ? xasprintf("%.*s", len, (char *)plain.bytes) : NULL;
}
