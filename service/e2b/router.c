#include "service/e2b/router.h"

#include "base/percent.h"
#include "service/e2b/signed_urls.h"
#include "service/http/connect_rpc.h"

static bool matches(struct call *call, const char *pattern)
{
	const char *at = call->target, *names[ARRAY_SIZE(call->names)];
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
		call->names[count] = strndup(names[count], strcspn(names[count], "/?"));
		percent_decode(call->names[count]);
	}
	return true;
}

bool router_find(struct call *call, const struct route *routes)
{
	for (; routes->path && !call->route; routes++) {
		if (strcmp(routes->method, call->method) == 0 && matches(call, routes->path))
			call->route = routes;
	}
	return call->route;
}

static int refuse_route(const struct call *call, struct err *e)
{
	return refuse(e, 501,
		      "Wick does not support %.20s %.*s; its docs/service.md lists what it does",
		      call->method, (int)min_u64(strcspn(call->target, "?"), 200), call->target);
}

static int admit_to_control(struct call *call, struct err *e)
{
	const bool is_known = router_find(call, sandbox_routes) ||
			      router_find(call, template_routes) ||
			      router_find(call, secret_routes) ||
			      router_find(call, operation_routes);

	if (is_known && call->route->is_public)
		return 0;
	call->tenant = key_find_tenant(call_header(call, "X-API-Key"), call->credential, e);
	if (!call->tenant)
		return -1;
	return is_known ? call_charge(call, call->tenant, e) : refuse_route(call, e);
}

static bool has_public_ports(struct box *box)
{
	scoped_view view = box_view(box);

	return flag_at(json_object_get(view.private, "network"), "allowPublicTraffic", false);
}

static int check_envd_access(struct call *call, struct err *e)
{
	const char *token = call_header(call, ACCESS_TOKEN_HEADER);
	const int opens = token_check(call, token, ACCESS_TOKEN, e);

	if (opens != 0)
		return opens < 0 ? -1 : 0;
	call->is_signed = !token && call_query(call, "signature");
	if (call->is_signed && call->route && call->route->is_public)
		return signature_check(call, e);
	return refuse(
		e, 401,
		"the sandbox's access token is missing, wrong or revoked; connect to it again");
}

/* Leaves the call without a credential if it is let in only because the port is public. */
static int check_port_access(struct call *call, struct err *e)
{
	int opens = token_check(call, call_header(call, ACCESS_TOKEN_HEADER), ACCESS_TOKEN, e);

	if (opens == 0)
		opens = token_check(call, call_header(call, TRAFFIC_TOKEN_HEADER), TRAFFIC_TOKEN,
				    e);
	if (opens != 0)
		return opens < 0 ? -1 : 0;
	*call->credential = '\0';
	/* The interpreter is never public. */
	if (call->port != INTERPRETER_PORT && has_public_ports(call->box))
		return 0;
	return refuse(e, 403,
		      "the sandbox's traffic token is missing, wrong or revoked; send it "
		      "as " TRAFFIC_TOKEN_HEADER);
}

static int check_access(struct call *call, struct err *e)
{
	return call->port == ENVD_PORT ? check_envd_access(call, e) : check_port_access(call, e);
}

/* Anyone may call a public port, so that must not use up the tenant's requests. */
static int count_request(struct call *call, struct err *e)
{
	if (*call->credential)
		return call_charge(call, call->box->tenant, e);
	return connection_count_public(call->client, call->box->id, e);
}

static int admit_to_sandbox(struct call *call, const char *id, struct err *e)
{
	if (call->port == INTERPRETER_PORT)
		router_find(call, code_routes);
	else if (call->port != ENVD_PORT)
		call->route = &guest_port_route;
	else if (!router_find(call, process_routes) && !router_find(call, file_routes))
		router_find(call, transfer_routes);
	call->box = id ? box_find(id, NULL, e) : signature_find_box(call, e);
	if (!call->box) {
		e->errnum = e->errnum == 404 ? 502 : e->errnum;
		return -1;
	}
	if (check_access(call, e) < 0) {
		box_drop(&call->box); /* or the log would charge it to the tenant */
		return -1;
	}
	if (!call->route)
		return refuse_route(call, e);
	if (count_request(call, e) < 0)
		return -1;
	return stay_begin(&call->stay, call->box, e);
}

char *router_find_sandbox(const struct call *call, uint64_t *port)
{
	const char *host = call_header(call, "Host") ?: "",
		   *id = call_header(call, "E2b-Sandbox-Id");
	const char *dash = host + strcspn(host, "-.:"),
		   *text = call_header(call, "E2b-Sandbox-Port");

	if (*dash == '-' && strcspn(dash + 1, "-.:") == ID_SIZE - 1 &&
	    parse_u64(host, dash - host, UINT16_MAX, port))
		return strndup(dash + 1, ID_SIZE - 1);
	*port = ENVD_PORT;
	if (text && !parse_u64(text, strlen(text), UINT16_MAX, port))
		*port = 0;
	return id ? xstrdup(id) : NULL;
}

bool router_is_signed_only(const struct call *call)
{
	return strncmp(call->target, "/files?", strlen("/files?")) == 0;
}

int router_admit(struct call *call, struct err *e)
{
	uint64_t port;
	scoped_heap char *id = router_find_sandbox(call, &port);
	const bool is_for_guest = id && port != ENVD_PORT && port != INTERPRETER_PORT;

	if (!is_for_guest && strstr(call->target, "%00"))
		return refuse(e, 400, "the URL has a NUL; remove it");
	if (!id && !router_is_signed_only(call))
		return admit_to_control(call, e);
	if (!port)
		return refuse(e, 400, "the sandbox's port is invalid; give one from 1 to 65535");
	call->port = id ? port : ENVD_PORT;
	return admit_to_sandbox(call, id, e);
}

static int parse_body(struct call *call, struct err *e)
{
	const char *encoding = call_header(call, "Content-Encoding") ?: "identity";

	if (strstr(call_header(call, "Content-Type") ?: "", "proto") ||
	    strcmp(encoding, "identity") != 0)
		return refuse(
			e, 501,
			"Wick does not support protobuf or compression here; send plain JSON");
	if (call->route->dialect == DIALECT_RPC_STREAM) {
		const int result = rpc_take_envelope(call, &call->json, e);

		if (result <= 0)
			return result ?:
					refuse(e, 400,
					       "the message was cut short; send one envelope");
	} else {
		call->json = call->body.len ?
				     call_parse(call, call->body.bytes, call->body.len, e) :
				     json_object();
		if (!call->json)
			return -1;
	}
	buffer_free(&call->body);
	return json_is_object(call->json) ? 0 :
					    refuse(e, 400, "the body is no JSON object; send one");
}

int router_answer(struct call *call, struct err *e)
{
	if (!call->route->receive && parse_body(call, e) < 0)
		return -1;
	return call->route->answer(call, e);
}
