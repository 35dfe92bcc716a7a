#include "service/fleet/node.h"

#include "service/core/warm_pool.h"
#include "service/e2b/router.h"
#include "service/fleet/bucket/file_cache.h"
#include "service/fleet/idempotency.h"
#include "service/fleet/migration.h"
#include "service/fleet/node_record.h"
#include "service/fleet/nomad.h"
#include "service/fleet/ownership.h"
#include "service/fleet/peer.h"
#include "service/fleet/peer_auth.h"
#include "service/fleet/template_store.h"
#include "service/fleet/usage.h"

#define RESCUE_PERIOD_S 10
#define CLEAN_UP_PERIOD_NS (3600 * NS_PER_S)

static int pull_tenant(struct node *node, const char *tenant, struct err *e)
{
	return replica_sync(&node->replicas, tenant, true, e);
}

static int push_tenant(struct node *node, const char *tenant, struct err *e)
{
	return replica_sync(&node->replicas, tenant, false, e);
}

struct node *node_join(struct service *service, const char *name, const char *address,
		       struct err *e)
{
	struct node *node = xzalloc(sizeof(*node));

	*node = (struct node){ .service = service,
			       .name = name,
			       .address = address,
			       .replicas = { .db = service->db, .service = service },
			       .tags_at = json_object(),
			       .empty_nodes = json_object() };
	service->fleet = (struct fleet_hooks){
		.node = node,
		.node_name = name,
		.shares_builds = true,
		.check_open = migration_check_open,
		.release = ownership_release,
		.confirm = ownership_confirm,
		.withdraw = ownership_withdraw,
		.destroy = ownership_destroy,
		.pull_tenant = pull_tenant,
		.push_tenant = push_tenant,
		.reserve = fleet_usage_reserve,
		.sync_account = fleet_usage_sync,
		.usage_rows = fleet_usage_rows,
		.upload_build = template_store_upload_build,
		.fetch_build = template_store_fetch_build,
		.fetch_template = template_store_fetch,
	};
	if (node_record_join(node, e) < 0)
		return NULL;
	memcpy(service->id_prefix, node->tag, sizeof(node->tag));
	return node;
}

static int status(struct request *req, struct err *e)
{
	struct service *service = req->service;
	const struct node *node = service->fleet.node;
	const json_int_t free_mib = capacity_limit_mib(service) - capacity_used_mib(service);

	return reply_json(req, 200,
			  json_pack("{ss ss sb sb sI so}", "name", node->name, "tag", node->tag,
				    "is_ready", pools_are_ready(service), "is_draining",
				    (bool)service->is_draining, "free_mib",
				    free_mib > 0 ? free_mib : 0, "warm", pools_count(service)));
}

/* A sandbox that was running is woken. If the host has no room for that, it is still safe here. */
static int take(struct request *req, struct err *e)
{
	if (!id_is_valid(req->params[0]))
		return fail_as(e, ERR_INVALID, "the sandbox's id is invalid");
	req->instance = migration_adopt(req->service->fleet.node, req->params[0], e);
	if (!req->instance)
		return -1;

	const bool wakes = request_query(req, "wake");
	scoped_guest_ref *guest = wakes ? guest_ref_take(req->instance, e) : NULL;
	if (wakes && !guest)
		log_failure("wake", req->instance->id, e);
	if (fleet_usage_publish(req->service->fleet.node, req->instance->tenant, false, e) < 0)
		log_failure("usage", NULL, e);
	return reply_json(req, 200, json_pack("{sb}", "is_awake", guest != NULL));
}

static int check_owner(struct request *req, struct err *e)
{
	req->instance = instance_find(req->service, req->params[0], NULL, e);
	if (req->instance &&
	    ((lifecycle_check_owner(req->instance, e) < 0 && e->code != ERR_NOT_FOUND) ||
	     fleet_usage_publish(req->service->fleet.node, req->instance->tenant, false, e) < 0))
		return -1;
	return reply_json(req, 200, json_object());
}

static int refresh(struct request *req, struct err *e)
{
	if (pull_tenant(req->service->fleet.node, req->params[0], e) < 0)
		return -1;
	return reply_json(req, 200, json_object());
}

static const struct route *const internal_routes =
	ROUTES({ "GET", "/status", status, .is_quiet = true }, { "POST", TAKE_PATH("*"), take },
	       { "POST", CHECK_PATH("*"), check_owner }, { "POST", "/tenants/*/refresh", refresh });

static int kill_in_bucket(struct request *req, struct err *e)
{
	if (ownership_kill_released(req->params[0], req->tenant, e) < 0)
		return -1;
	log_event("info", "kill",
		  json_pack("{ss ss ss}", "sandbox", req->params[0], "tenant", req->tenant,
			    "reason", "asked"));
	return reply_json(req, 204, NULL);
}

static int admit(struct request *req, struct err *e)
{
	static const struct route in_bucket = { .path = "/sandboxes/*", .handle = kill_in_bucket };
	const char *tenant = request_header(req, TENANT_HEADER);
	const bool is_internal = request_header(req, INTERNAL_HEADER);
	struct node *node = req->service->fleet.node;

	if (!strings_match(request_header(req, TOKEN_HEADER), peer_auth_token())) {
		if (request_match(req, monitoring_routes) && req->route->is_public)
			return 0;
		return fail_as(e, ERR_DENIED,
			       "this is a node of a fleet; send the request to its gateway");
	}
	if (tenant || is_internal)
		connection_protect(req->client, NULL);
	if (is_internal && request_match(req, internal_routes))
		return 0;
	if (is_internal)
		return fail_as(e, ERR_UNSUPPORTED,
			       "node '%s' lacks that internal route; upgrade it", node->name);
	if ((tenant && pull_tenant(node, tenant, e) < 0) || router_admit(req, e) < 0)
		return -1;
	if (request_header(req, IN_BUCKET_HEADER) && req->tenant && req->params[0])
		req->route = &in_bucket;
	return 0;
}

/* Whatever a client is told has succeeded must hold on every node. */
static int handle(struct request *req, struct err *e)
{
	struct node *node = req->service->fleet.node;

	if (!req->tenant)
		return router_handle(req, e);
	if (req->instance && lifecycle_check_owner(req->instance, e) < 0)
		return -1;

	const bool is_create = req->route->is_creation && !req->instance; /* and no fork */
	if ((is_create ? idempotency_create(node, req, e) : router_handle(req, e)) < 0)
		return -1;

	/* The change has been made here, so the error must not send a gateway to another node. */
	if (!req->route->is_creation && push_tenant(node, req->tenant, e) < 0)
		return fail_as(e, ERR_TIMED_OUT, "the call may yet take effect: %.900s", e->text);
	if (fleet_usage_publish(node, req->tenant, false, e) < 0)
		log_failure("usage", NULL, e); /* the next flush tries again */
	return 0;
}

static bool lacks_sandbox(const struct request *req)
{
	if (!req->instance)
		return req->failure.code == (req->port ? ERR_UNREACHABLE : ERR_NOT_FOUND);

	scoped_instance_state state = instance_state(req->instance);
	return state.is_gone && !req->guest; /* so nothing has been done */
}

static void add_to_failure(struct request *req)
{
	if (lacks_sandbox(req))
		reply_header(req, FAULT_HEADER, FAULT_ABSENT);
	else
		reply_header(req, FAULT_HEADER, "%d", http_status_of(&req->failure));
}

int node_open(struct service *service, struct http_server *server, const char *name, struct err *e)
{
	if (*server->allowed_hosts)
		return fail(e, "a node serves only gateways; give --allow-host to those");
	if (tenant_check_name(name, e) < 0)
		return fail(e, "--node '%.200s' is invalid; give up to 63 letters, digits and ._-",
			    name);
	if (server->certificate)
		return fail(e, "a node makes its own certificate; give --tls-cert to the gateways");
	if (!server->domain)
		return fail(e, "a node needs the name that leads to the gateways; give --domain");
	if (has_prefix(server->address, "0.0.0.0:") || has_prefix(server->address, "[::]:"))
		return fail(e, "a node must listen on the address that Nomad lists; give that to "
			       "--listen");
	if (fleet_open(true, e) < 0 || peer_auth_open(e) < 0 ||
	    !node_join(service, name, server->address, e) || file_cache_open(e) < 0)
		return -1;
	server->admit = admit;
	server->handle = handle;
	server->add_to_failure = add_to_failure;
	server->identity = peer_auth_identity();
	return nomad_start(e);
}

static void *run_maintenance(void *context)
{
	struct node *node = context;
	struct err e;

	for (uint64_t clean_up_at = 0; !node->service->is_draining; sleep(RESCUE_PERIOD_S)) {
		if (monotonic_ns() >= clean_up_at) {
			file_cache_sweep();

			const bool has_failed = node_record_renew(node, &e) < 0 ||
						migration_clean_up(node, &e) < 0 ||
						replica_pull_known(&node->replicas, &e) < 0;
			if (has_failed)
				log_failure("tidy", NULL, &e);
			clean_up_at = monotonic_ns() + CLEAN_UP_PERIOD_NS / (has_failed ? 60 : 1);
		}
		if (migration_drop_taken(node, &e) < 0 || migration_rescue(node, &e) < 0)
			log_failure("rescue", NULL, &e);
	}
	return NULL;
}

int node_start(struct node *node, struct err *e)
{
	return start_thread(run_maintenance, node, e);
}
