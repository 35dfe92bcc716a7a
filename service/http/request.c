#include "service/http/request.h"

#include "base/net/percent.h"
#include "base/text.h"
#include "service/http/connect_rpc.h"
#include "service/http/server.h"

#define JSON_COST_MAX (64 * MiB)

void request_unref(struct request *req)
{
	if (--req->references)
		return;
	if (req->free_state)
		req->free_state(req->state);
	free(req->state);
	budget_end(&req->budget);
	if (req->server->release)
		req->server->release(req);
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

static bool match_path(struct request *req, const char *pattern)
{
	const char *at = req->target, *params[ARRAY_SIZE(req->params)];
	size_t count = 0;

	for (; *pattern; pattern++) {
		if (*pattern == '*' && strcspn(at, "/?")) {
			params[count++] = at;
			at += strcspn(at, "/?");
		} else if (*at++ != *pattern) {
			return false;
		}
	}
	if (*at && *at != '?')
		return false;
	while (count--) {
		req->params[count] = strndup(params[count], strcspn(params[count], "/?"));
		percent_decode(req->params[count]);
	}
	return true;
}

bool request_match(struct request *req, const struct route *routes)
{
	for (; routes->path && !req->route; routes++) {
		if (strcmp(routes->method, req->method) == 0 && match_path(req, routes->path))
			req->route = routes;
	}
	return req->route;
}

int request_charge(struct request *req, const char *account, struct err *e)
{
	if (budget_begin(&req->budget, req->server->accounts, account, e) < 0)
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
	return json ?: fail_null(e, ERR_INVALID, "read the body: %s", e->text);
}

json_t *request_parse_body(struct request *req, struct err *e)
{
	if (!req->body.len)
		return json_object();
	return request_parse_json(req, req->body.bytes, req->body.len, e);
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

char *request_origin(const struct request *req)
{
	const bool is_secure = req->server->certificate ||
			       strcmp(request_header(req, "X-Forwarded-Proto") ?: "", "https") == 0;

	return xasprintf("http%s://%s", is_secure ? "s" : "",
			 request_header(req, "Host") ?: req->server->domain);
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

int reply_result(struct request *req, int status, json_t *json)
{
	return json ? reply_json(req, status, json) : -1;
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
