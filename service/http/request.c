#include "service/http/request.h"

#include <inttypes.h>
#include <microhttpd.h>

#include "base/base64.h"
#include "base/fields.h"
#include "sandbox/exec/result.h"
#include "service/http/connect_rpc.h"

#define BASIC "Basic "
#define JSON_COST_MAX (64 * MiB)

void call_free(struct call *call)
{
	if (call->state && call->free_state)
		call->free_state(call->state);
	free(call->state);
	talk_close(&call->talk);
	stay_end(&call->stay);
	burden_end(&call->burden);
	box_drop(&call->box);
	json_decref(call->json);
	buffer_free(&call->body);
	buffer_free(&call->headers);
	buffer_free(&call->reply);
	for (size_t i = 0; i < ARRAY_SIZE(call->names); i++)
		free(call->names[i]);
	free(call->tenant);
	free(call->target);
	free(call);
}

int call_charge(struct call *call, const char *account, struct err *e)
{
	if (burden_begin(&call->burden, account, e) < 0)
		return -1;
	connection_protect(call->client, *call->credential ? call->credential : NULL);
	return 0;
}

void call_discharge(struct call *call)
{
	burden_end(&call->burden);
	connection_release(call->client);
}

json_t *call_parse(struct call *call, const uint8_t *text, size_t len, struct err *e)
{
	const uint64_t cost = json_cost(text, len);

	if (cost > JSON_COST_MAX) {
		(void)refuse(e, 413, "the JSON has too many values; send under 100,000");
		return NULL;
	}
	if (burden_take_memory(&call->burden, cost, e) < 0)
		return NULL;

	json_t *json = json_parse(text, len, e);
	if (!json)
		(void)refuse(e, 400, "read the body: %s", e->text);
	return json;
}

const char *call_header(const struct call *call, const char *name)
{
	return MHD_lookup_connection_value(call->connection, MHD_HEADER_KIND, name);
}

const char *call_query(const struct call *call, const char *name)
{
	return MHD_lookup_connection_value(call->connection, MHD_GET_ARGUMENT_KIND, name);
}

int call_query_number(const struct call *call, const char *name, uint64_t max, uint64_t *number,
		      struct err *e)
{
	const char *text = call_query(call, name);

	if (text && !parse_u64(text, strlen(text), max, number))
		return refuse(e, 400, "'%s' is invalid; give a whole number up to %" PRIu64, name,
			      max);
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

void call_each_header(const struct call *call,
		      void (*visit)(void *context, const char *name, const char *value),
		      void *context)
{
	MHD_get_connection_values(call->connection, MHD_HEADER_KIND, on_header,
				  &(struct visitor){ .visit = visit, .context = context });
}

char *call_origin(const struct call *call)
{
	const bool is_secure = settings.certificate ||
			       strcmp(call_header(call, "X-Forwarded-Proto") ?: "", "https") == 0;

	return xasprintf("http%s://%s", is_secure ? "s" : "",
			 call_header(call, "Host") ?: settings.domain);
}

void reply_header(struct call *call, const char *name, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	scoped_heap char *value = xvasprintf(format, args);
	va_end(args);
	buffer_append(&call->headers, name, strlen(name) + 1);
	buffer_append(&call->headers, value, strlen(value) + 1);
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

int reply_json(struct call *call, int status, json_t *json)
{
	json_auto_t *owned = json;

	call->status = status;
	if (owned) {
		reply_header(call, "Content-Type", "application/json");
		json_append(&call->reply, owned);
	}
	return 0;
}

int reply_stream(struct call *call, int status, const char *type, call_fn *produce)
{
	if (type)
		reply_header(call, "Content-Type", "%s", type);
	call->status = status;
	call->produce = produce;
	return 0;
}

void reply_failure(struct call *call, const struct err *e)
{
	const int status = status_of(e);
	/* The SDKs know a sandbox that is gone by a bare 502. */
	const enum dialect dialect = call->route && status != 502 ? call->route->dialect :
								    DIALECT_API;
	json_t *message = json_printable(e->text);

	call->headers.len = call->reply.len = 0;
	call->produce = NULL;
	call->upgrade = NULL;
	if (dialect == DIALECT_API) {
		reply_json(call, status, json_pack("{si so}", "code", status, "message", message));
	} else if (dialect == DIALECT_TEXT) {
		reply_stream(call, status, "text/plain; charset=utf-8", NULL);
		buffer_printf(&call->reply, "%s", json_string_value(message));
		json_decref(message);
	} else {
		rpc_reply_failure(call, status, message);
	}
}

int call_blame_guest(const struct call *call, struct err *e)
{
	static const struct {
		int errnum, status;
	} statuses[] = {
		{ ENOENT, 404 },    { ESRCH, 404 },
		{ EEXIST, 409 },    { ENOTDIR, 400 },
		{ EISDIR, 400 },    { EINVAL, 400 },
		{ ENOTEMPTY, 400 }, { ENAMETOOLONG, 400 },
		{ ELOOP, 400 },	    { EXDEV, 400 },
		{ EACCES, 403 },    { EPERM, 403 },
		{ EROFS, 403 },	    { EPIPE, 412 },
		{ EAGAIN, 429 },    { EFBIG, 429 },
		{ ENOSPC, 507 },    { ECANCELED, STATUS_CALLER_GONE },
		{ ETIMEDOUT, 504 }, { AGENT_NO_SUCH_USER, 401 },
	};
	struct record record = call->stay.record;
	struct err ignored;

	for (size_t i = 0; i < ARRAY_SIZE(statuses); i++) {
		if (statuses[i].errnum == e->errnum)
			e->errnum = statuses[i].status;
	}
	if (e->errnum != EHOSTDOWN)
		return -1;
	record.json = NULL;

	const int state = keeper_find_state(&record, &ignored);
	json_decref(record.json);
	if (state == SANDBOX_RUNNING)
		return -1;
	return refuse(e, 502, "sandbox %s was not found running: it was %s", call->box->id,
		      state == SANDBOX_PAUSED  ? "paused" :
		      state == SANDBOX_STOPPED ? "stopped" :
						 "killed");
}

int call_talk(struct call *call, const struct command_spec *command, bool is_audited, struct err *e)
{
	talk_close(&call->talk);
	if (talk_open(&call->talk, &call->stay.record, command,
		      is_audited ? CALL_LABELS(call) : NULL, e) < 0)
		return call_blame_guest(call, e);
	return 0;
}

char *call_user(const struct call *call)
{
	const char *named = call_query(call, "username"),
		   *header = call_header(call, "Authorization");

	if (named && *named)
		return xstrdup(named);
	if (!header || call->is_signed || strncasecmp(header, BASIC, strlen(BASIC)) != 0)
		return NULL;

	scoped_buffer plain = { 0 };
	if (!base64_decode(header + strlen(BASIC), &plain))
		return xstrdup(header); /* which names nobody */
	buffer_append_u8(&plain, '\0');

	const int len = (int)strcspn((char *)plain.bytes, ":");
	return len ? xasprintf("%.*s", len, (char *)plain.bytes) : NULL;
}
