#include "service/e2b/router.h"

#include "base/percent.h"
#include "service/e2b/signed_urls.h"
#include "service/http/connect_rpc.h"

static bool matches(struct request *req, const char *pattern)
{
	const char *at = req->target, *names[ARRAY_SIZE(req->params)];
	size_t count = 0;

	for (; *pattern; pattern++) {
		if (*pattern == '*' && strcspn(at, "/?")) {
			names[count++] = at;
			at += strcspn(at, "/?");
		} else if (*at++ != *pattern) {
			return false;
		}
	}
	if (*at && *at != '?')
		return false;
	while (count--) {
		req->params[count] = strndup(names[count], strcspn(names[count], "/?"));
		percent_decode(req->params[count]);
	}
	return true;
}

bool router_find(struct request *req, const struct route *routes)
{
	for (; routes->path && !req->route; routes++) {
		if (strcmp(routes->method, req->method) == 0 && matches(req, routes->path))
			req->route = routes;
	}
	return req->route;
}

static int fail_route(const struct request *req, struct err *e)
{
	return fail_as(e, ERR_UNSUPPORTED,
		       "Wick does not support %.20s %.*s; its docs/service.md lists what it does",
		       req->method, (int)min_u64(strcspn(req->target, "?"), 200), req->target);
}

static int admit_to_control(struct request *req, struct err *e)
{
	const bool is_known = router_find(req, sandbox_routes) ||
			      router_find(req, template_routes) ||
			      router_find(req, secret_routes) || router_find(req, operation_routes);

	if (is_known && req->route->is_public)
		return 0;
	req->tenant = key_find_tenant(request_header(req, "X-API-Key"), req->credential, e);
	if (!req->tenant)
		return -1;
	return is_known ? request_charge(req, req->tenant, e) : fail_route(req, e);
}

static bool has_public_ports(struct instance *inst)
{
	scoped_instance_state view = instance_state(inst);

	return flag_at(json_object_get(view.secrets, "network"), "allowPublicTraffic", false);
}

static int check_envd_access(struct request *req, struct err *e)
{
	const char *token = request_header(req, ACCESS_TOKEN_HEADER);
	const int opens = token_check(req, token, ACCESS_TOKEN, e);

	if (opens != 0)
		return opens < 0 ? -1 : 0;
	req->is_signed = !token && request_query(req, "signature");
	if (req->is_signed && req->route && req->route->is_public)
		return signature_check(req, e);
	return fail_as(
		e, ERR_UNAUTHENTICATED,
		"the sandbox's access token is missing, wrong or revoked; connect to it again");
}

/* Leaves the call without a credential if it is let in only because the port is public. */
static int check_port_access(struct request *req, struct err *e)
{
	int opens = token_check(req, request_header(req, ACCESS_TOKEN_HEADER), ACCESS_TOKEN, e);

	if (opens == 0)
		opens = token_check(req, request_header(req, TRAFFIC_TOKEN_HEADER), TRAFFIC_TOKEN,
				    e);
	if (opens != 0)
		return opens < 0 ? -1 : 0;
	*req->credential = '\0';
	/* The interpreter is never public. */
	if (req->port != INTERPRETER_PORT && has_public_ports(req->instance))
		return 0;
	return fail_as(e, ERR_DENIED,
		       "the sandbox's traffic token is missing, wrong or revoked; send it "
		       "as " TRAFFIC_TOKEN_HEADER);
}

static int check_access(struct request *req, struct err *e)
{
	return req->port == ENVD_PORT ? check_envd_access(req, e) : check_port_access(req, e);
}

/* Anyone may call a public port, so that must not use up the tenant's requests. */
static int count_request(struct request *req, struct err *e)
{
	if (*req->credential)
		return request_charge(req, req->instance->tenant, e);
	return connection_count_public(req->client, req->instance->id, e);
}

static int admit_to_sandbox(struct request *req, const char *id, struct err *e)
{
	if (req->port == INTERPRETER_PORT)
		router_find(req, code_routes);
	else if (req->port != ENVD_PORT)
		req->route = &guest_port_route;
	else if (!router_find(req, process_routes) && !router_find(req, file_routes))
		router_find(req, transfer_routes);
	req->instance = id ? instance_find(id, NULL, e) : signature_find_box(req, e);
	if (!req->instance) {
		return e->code == ERR_NOT_FOUND ? reclassify(e, ERR_UNREACHABLE) : -1;
	}
	if (check_access(req, e) < 0) {
		instance_unref(&req->instance); /* or the log would charge it to the tenant */
		return -1;
	}
	if (!req->route)
		return fail_route(req, e);
	if (count_request(req, e) < 0)
		return -1;
	return stay_begin(&req->stay, req->instance, e);
}

char *router_find_sandbox(const struct request *req, uint64_t *port)
{
	const char *host = request_header(req, "Host") ?: "",
		   *id = request_header(req, "E2b-Sandbox-Id");
	const char *dash = host + strcspn(host, "-.:"),
		   *text = request_header(req, "E2b-Sandbox-Port");

	if (*dash == '-' && strcspn(dash + 1, "-.:") == ID_SIZE - 1 &&
	    parse_u64(host, dash - host, UINT16_MAX, port))
		return strndup(dash + 1, ID_SIZE - 1);
	*port = ENVD_PORT;
	if (text && !parse_u64(text, strlen(text), UINT16_MAX, port))
		*port = 0;
	return id ? xstrdup(id) : NULL;
}

bool router_is_signed_only(const struct request *req)
{
	return strncmp(req->target, "/files?", strlen("/files?")) == 0;
}

int router_admit(struct request *req, struct err *e)
{
	uint64_t port;
	scoped_heap char *id = router_find_sandbox(req, &port);
	const bool is_for_guest = id && port != ENVD_PORT && port != INTERPRETER_PORT;

	if (!is_for_guest && strstr(req->target, "%00"))
		return fail_as(e, ERR_INVALID, "the URL has a NUL; remove it");
	if (!id && !router_is_signed_only(req))
		return admit_to_control(req, e);
	if (!port)
		return fail_as(e, ERR_INVALID,
			       "the sandbox's port is invalid; give one from 1 to 65535");
	req->port = id ? port : ENVD_PORT;
	return admit_to_sandbox(req, id, e);
}

static int parse_body(struct request *req, struct err *e)
{
	const char *encoding = request_header(req, "Content-Encoding") ?: "identity";

	if (strstr(request_header(req, "Content-Type") ?: "", "proto") ||
	    strcmp(encoding, "identity") != 0)
		return fail_as(
			e, ERR_UNSUPPORTED,
			"Wick does not support protobuf or compression here; send plain JSON");
	if (req->route->dialect == DIALECT_RPC_STREAM) {
		const int result = rpc_take_envelope(req, &req->json, e);

		if (result <= 0)
			return result ?:
					fail_as(e, ERR_INVALID,
						"the message was cut short; send one envelope");
	} else {
		req->json = req->body.len ?
				    request_parse_json(req, req->body.bytes, req->body.len, e) :
				    json_object();
		if (!req->json)
			return -1;
	}
	buffer_free(&req->body);
	return json_is_object(req->json) ?
		       0 :
		       fail_as(e, ERR_INVALID, "the body is no JSON object; send one");
}

int router_answer(struct request *req, struct err *e)
{
	if (!req->route->receive && parse_body(req, e) < 0)
		return -1;
	return req->route->answer(req, e);
}
