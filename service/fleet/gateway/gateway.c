#include "service/fleet/gateway/gateway.h"

#include "service/daemon.h"
#include "service/e2b/router.h"
#include "service/fleet/gateway/fan_out.h"
#include "service/fleet/gateway/key_cache.h"
#include "service/fleet/gateway/locate.h"
#include "service/fleet/gateway/relay.h"
#include "service/fleet/idempotency.h"
#include "service/fleet/nomad.h"
#include "service/fleet/peer_auth.h"
#include "service/fleet/placement.h"
#include "service/http/metrics.h"

#define NODES_TRIED_MAX 8

/* Tries @nodes in order while they are unreachable or the outcome is @passed_over. */
static int try_each(struct request *req, json_t *nodes, size_t tries_max, enum outcome passed_over,
		    struct err *e)
{
	int outcome = -1;

	for (size_t i = 0; i < min_u64(json_array_size(nodes), tries_max); i++) {
		outcome = relay_try(req, json_array_get(nodes, i), e);
		if (outcome != OUTCOME_UNREACHED && outcome != (int)passed_over)
			break;
	}
	return outcome < 0 || outcome == OUTCOME_UNREACHED ? -1 : 0;
}

static int create(struct request *req, struct err *e)
{
	const char *key = request_header(req, "Idempotency-Key");
	json_auto_t *body = request_parse_body(req, e);

	if (!body)
		return -1;

	json_auto_t *nodes = placement_choose(text_at(body, "templateID"), key, e);
	if (!nodes || idempotency_sort_nodes(req, nodes, e) < 0)
		return -1;
	return try_each(req, nodes, NODES_TRIED_MAX, OUTCOME_NODE_FAULT, e);
}

static int relay_to_sandbox(struct request *req, struct err *e)
{
	((struct relay *)req->state)->sandbox = xstrdup(req->params[0]);
	return locate_and_relay(req, e);
}

/* A build and its uploads stay on one node until it is ready, so each tenant has a home node. */
static int try_home(struct request *req, const char *tenant, enum outcome passed_over,
		    struct err *e)
{
	json_auto_t *nodes = placement_choose("", tenant, e);

	return try_each(req, nodes, NODES_TRIED_MAX, passed_over, e);
}

static int relay_to_home(struct request *req, struct err *e)
{
	return try_home(req, req->tenant, OUTCOME_UNREACHED, e);
}

/* A node that has joined since the build began may be the home now. */
static int relay_to_build(struct request *req, struct err *e)
{
	return try_home(req, req->tenant, OUTCOME_ABSENT, e);
}

static int change_secret(struct request *req, struct err *e)
{
	if (relay_to_home(req, e) < 0 || relay_reply(req, e) < 0)
		return -1;
	if (req->status >= 300)
		return 0;

	json_auto_t *nodes = membership_all(NULL);
	json_decref(fan_out_refresh(nodes, req->tenant));
	return 0;
}

static int begin_upload(struct request *req, struct err *e)
{
	relay_begin(req, true);
	return try_home(req, req->params[0], OUTCOME_UNREACHED, e);
}

static const char *find_token(const struct request *req, const char *sandbox)
{
	const char *access = request_header(req, ACCESS_TOKEN_HEADER);
	const char *traffic = request_header(req, TRAFFIC_TOKEN_HEADER);

	if (token_is_authentic(access, ACCESS_TOKEN, sandbox))
		return access;
	return token_is_authentic(traffic, TRAFFIC_TOKEN, sandbox) ? traffic : NULL;
}

/*
 * Only a node can tell whose a shared token or a signature is, so those are charged to nobody. Nor
 * is a revoked token, whose holder may still call a public port.
 */
static int charge_token(struct request *req, const char *sandbox, struct err *e)
{
	const char *token = find_token(req, sandbox);
	char tag[TAG_SIZE];

	if (!token || fleet_key_is_known_revoked(token_key_tag(token, req->credential)))
		return 0;
	return request_charge(req, tag_copy(tag, token), e);
}

static int begin_with_id(struct request *req, const char *sandbox, struct err *e)
{
	if (charge_token(req, sandbox, e) < 0)
		return -1;

	const int result = locate_and_relay(req, e);
	/* The token may be revoked, and then its holder must not use up the tenant's requests. */
	if (!req->is_authorized_upstream)
		request_uncharge(req);
	return result;
}

static int begin_in_sandbox(struct request *req, struct err *e)
{
	struct relay *relay = relay_begin(req, true);
	uint64_t port;

	relay->sandbox = router_find_sandbox(req, &port);
	if (relay->sandbox)
		return begin_with_id(req, relay->sandbox, e);

	/* Only a node can tell whose signature it is. */
	json_auto_t *nodes = membership_all(NULL);
	(void)fail_as(e, ERR_UNAVAILABLE, "no node answers; try again");
	return try_each(req, nodes, SIZE_MAX, OUTCOME_UNAUTHENTICATED, e);
}

static int readiness(struct request *req, struct err *e)
{
	json_auto_t *nodes = placement_choose("", NULL, e);

	if (req->server->is_draining)
		return fail_as(e, ERR_UNAVAILABLE, "the gateway is stopping");
	if (!nodes)
		return -1;
	return reply_json(req, 200, json_pack("{ss}", "status", "ready"));
}

static json_t *count_warm(json_t *nodes)
{
	json_t *sums = json_object(), *count;
	const char *template;

	for (size_t i = 0; i < json_array_size(nodes); i++) {
		json_object_foreach(json_object_get(json_array_get(nodes, i), "warm"), template,
				    count)
			counter_add(sums, template, json_integer_value(count));
	}
	return sums;
}

static int metrics(struct request *req, struct err *e)
{
	json_auto_t *silent = json_array(), *all = membership_all(silent),
		    *taking = placement_choose("", NULL, e);
	json_auto_t *states = json_pack("{si si si}", "taking", (int)json_array_size(taking),
					"draining",
					(int)(json_array_size(all) - json_array_size(taking)),
					"silent", (int)json_array_size(silent));
	json_auto_t *warm = count_warm(taking);

	metrics_print_family(&req->reply, "wick_pool_sandboxes", "gauge", "Those that wait warm.",
			     "template", warm);
	metrics_print_family(&req->reply, "wick_nodes", "gauge", "The fleet's nodes.", "state",
			     states);
	return metrics_reply(req);
}

static const struct route *const own_routes =
	ROUTES({ "GET", "/health", route_health, .is_quiet = true },
	       { "GET", "/ready", readiness, .is_quiet = true }, { "GET", "/metrics", metrics },
	       { "PUT", "/uploads/*/*", .handle = relay_reply, .receive = relay_receive,
		 .begin = begin_upload });
static const struct route in_sandbox = { .path = "sandbox",
					 .handle = relay_reply,
					 .receive = relay_receive,
					 .begin = begin_in_sandbox };

/* Goes by the service's own tables, so that a new route there needs nothing here. */
static request_fn *choose_handler(struct request *req)
{
	if (request_match(req, sandbox_routes) && req->params[0])
		return relay_to_sandbox;
	if (req->route)
		return strcmp(req->method, "GET") == 0 ? fan_out_list : create;
	if (request_match(req, template_routes))
		return req->params[1] ? relay_to_build : relay_to_home;
	if (request_match(req, secret_routes))
		return strcmp(req->method, "GET") == 0 ? relay_to_home : change_secret;
	request_match(req, monitoring_routes);
	return relay_to_home;
}

static int admit(struct request *req, struct err *e)
{
	char tag[TAG_SIZE];
	uint64_t port;
	scoped_heap char *id = router_find_sandbox(req, &port);

	if (id || router_is_signed_only(req))
		req->route = &in_sandbox;
	if (request_match(req, own_routes))
		return 0;

	request_fn *handler = choose_handler(req);
	struct relay *relay = relay_begin(req, false);
	relay->route = (struct route){ .path = req->route ? req->route->path : "unknown",
				       .handle = handler };
	req->route = &relay->route;
	if (fleet_key_admit(req, e) < 0)
		return -1;
	return request_charge(req, tenant_tag(req->tenant, tag), e);
}

/* A handler that has not replied has left a node's response in the relay. */
static int handle(struct request *req, struct err *e)
{
	if (req->route->handle(req, e) < 0)
		return -1;
	return req->status ? 0 : relay_reply(req, e);
}

int gateway_run(struct http_server *server, struct err *e)
{
	const int signal_fd = daemon_prepare(e);

	server->accounts = xzalloc(sizeof(*server->accounts));
	server->accounts->connections_max = connections_max();
	server->admit = admit;
	server->handle = handle;
	server->is_revoked = fleet_key_is_revoked;
	if (signal_fd < 0 || http_listen(server, e) < 0 || fleet_open(true, e) < 0 ||
	    peer_auth_open(e) < 0 || nomad_start(e) < 0 || membership_start("", e) < 0 ||
	    http_start(server, e) < 0)
		return -1;
	daemon_announce(server, json_object());
	daemon_await_stop(signal_fd);
	daemon_await_requests(server, signal_fd, daemon_begin_drain(server, signal_fd));
	daemon_exit(server, EXIT_SUCCESS);
}
