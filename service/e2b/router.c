#include "service/e2b/router.h"

#include "service/http/connect_rpc.h"

#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999

static int fail_route(const struct request *req, struct err *e)
{
	return fail_as(e, ERR_UNSUPPORTED,
		       "Wick does not support %.20s %.*s; its docs/service.md lists what it does",
		       req->method, (int)min_u64(strcspn(req->target, "?"), 200), req->target);
}

static int admit_to_control(struct request *req, struct err *e)
{
	const bool is_known = request_match(req, sandbox_routes) ||
			      request_match(req, template_routes) ||
			      request_match(req, secret_routes) ||
			      request_match(req, monitoring_routes);

	if (is_known && req->route->is_public)
		return 0;
	req->tenant = key_find_tenant(req->service->db, request_header(req, "X-API-Key"),
				      req->credential, e);
	if (!req->tenant)
		return -1;
	return is_known ? request_charge(req, req->tenant, e) : fail_route(req, e);
}

static bool has_public_ports(struct instance *inst)
{
	scoped_instance_state state = instance_state(inst);

	return flag_at(json_object_get(state.secrets, "network"), "allowPublicTraffic", false);
}

static int check_envd_access(struct request *req, struct err *e)
{
	const char *token = request_header(req, ACCESS_TOKEN_HEADER);
	const int is_valid = token_check(req, token, ACCESS_TOKEN, e);

	if (is_valid != 0)
		return is_valid < 0 ? -1 : 0;
	req->is_signed = !token && request_query(req, "signature");
	if (req->is_signed && req->route && req->route->is_public)
		return signed_url_check(req, e);
	return fail_as(
		e, ERR_UNAUTHENTICATED,
		"the sandbox's access token is missing, wrong or revoked; connect to it again");
}

/* Leaves the request without a credential if only the port's being public admits it. */
static int check_port_access(struct request *req, struct err *e)
{
	int is_valid = token_check(req, request_header(req, ACCESS_TOKEN_HEADER), ACCESS_TOKEN, e);

	if (is_valid == 0)
		is_valid = token_check(req, request_header(req, TRAFFIC_TOKEN_HEADER),
				       TRAFFIC_TOKEN, e);
	if (is_valid != 0)
		return is_valid < 0 ? -1 : 0;
	*req->credential = '\0';
	/* The interpreter is never public. */
	if (req->port != INTERPRETER_PORT && has_public_ports(req->instance))
		return 0;
	return fail_as(e, ERR_DENIED,
		       "the sandbox's traffic token is missing, wrong or revoked; send it "
		       "as " TRAFFIC_TOKEN_HEADER);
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
		request_match(req, interpreter_routes);
	else if (req->port != ENVD_PORT)
		req->route = &port_proxy_route;
	else if (!request_match(req, process_routes) && !request_match(req, file_routes))
		request_match(req, file_transfer_routes);
	req->instance = id ? instance_find(req->service, id, NULL, e) :
			     signed_url_find_instance(req, e);
	if (!req->instance)
		return e->code == ERR_NOT_FOUND ? reclassify(e, ERR_UNREACHABLE) : -1;
	if ((req->port == ENVD_PORT ? check_envd_access(req, e) : check_port_access(req, e)) < 0) {
		instance_unref(&req->instance); /* or the log would blame the tenant */
		return -1;
	}
	if (!req->route)
		return fail_route(req, e);
	if (count_request(req, e) < 0)
		return -1;
	req->guest = guest_ref_take(req->instance, e);
	if (!req->guest)
		return -1;
	req->guest->cancellation = (struct cancellation){ .fd = req->hangup.fd,
							  .events = req->hangup.events };
	return 0;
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
	return has_prefix(req->target, "/files?");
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
	if (req->route->dialect != DIALECT_RPC_STREAM)
		req->json = request_parse_body(req, e);
	else if (rpc_take_envelope(req, &req->json, e) == 0)
		return fail_as(e, ERR_INVALID, "the message was cut short; send one envelope");
	if (!req->json)
		return -1;
	if (!json_is_object(req->json))
		return fail_as(e, ERR_INVALID, "the body is no JSON object; send one");
	buffer_free(&req->body);
	return 0;
}

int router_handle(struct request *req, struct err *e)
{
	if ((!req->route->receive && parse_body(req, e) < 0) || req->route->handle(req, e) < 0)
		return -1;
	if (req->status)
		return 0;
	return req->route->dialect == DIALECT_RPC ? reply_json(req, 200, json_object()) :
						    reply_json(req, 204, NULL);
}

static void add_to_log(const struct request *req, json_t *entry)
{
	if (req->instance)
		json_object_update_new(entry, json_pack("{ss ss}", "tenant", req->instance->tenant,
							"sandbox", req->instance->id));
}

static void release(struct request *req)
{
	guest_ref_drop(&req->guest);
	instance_unref(&req->instance);
}

void router_install(struct http_server *server, struct service *service)
{
	server->service = service;
	server->accounts = &service->accounts;
	server->admit = router_admit;
	server->handle = router_handle;
	server->is_revoked = credential_is_revoked;
	server->add_to_log = add_to_log;
	server->release = release;
}
