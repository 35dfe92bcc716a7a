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
#include "service/fleet/replication.h"
#include "service/tenants/api_keys.h"

#define RESCUE_PERIOD_S 10
#define TIDY_PERIOD_NS (3600 * NS_PER_S)

static int status(struct request *req, struct err *e)
{
	const uint64_t free_mib = capacity_mib() - min_u64(capacity_used_mib(), capacity_mib());

	return reply_json(req, 200,
			  json_pack("{ss ss sb sb sI so}", "name", settings.node, "tag",
				    settings.tag, "is_ready", pools_are_ready(), "is_draining",
				    (bool)is_draining, "free_mib", (json_int_t)free_mib, "warm",
				    pools_count()));
}

/* One that was at work goes on with it. If there is no room for that, it is still safe here. */
static int take(struct request *req, struct err *e)
{
	scoped_stay stay = { 0 };

	if (!id_is_valid(req->params[0]))
		return fail_as(e, ERR_INVALID, "the sandbox's id is invalid");
	req->instance = migration_adopt(req->params[0], e);
	if (!req->instance)
		return -1;
	if (request_query(req, "wake") && stay_begin(&stay, req->instance, e) < 0)
		log_failure("wake", req->instance->id, e);
	if (capacity_tell_fleet(req->instance->tenant, false, e) < 0)
		log_failure("usage", NULL, e);
	return reply_json(req, 200, json_pack("{sb}", "is_awake", stay.inst != NULL));
}

static int check(struct request *req, struct err *e)
{
	req->instance = instance_find(req->params[0], NULL, e);
	if ((!req->instance || lifecycle_check_owner(req->instance, e) < 0) &&
	    e->code != ERR_NOT_FOUND)
		return -1;
	if (req->instance && capacity_tell_fleet(req->instance->tenant, false, e) < 0)
		return -1;
	return reply_json(req, 200, json_object());
}

static int refresh(struct request *req, struct err *e)
{
	return replica_pull(req->params[0], e) ?: reply_json(req, 200, json_object());
}

static const struct route *const errands =
	ROUTES({ "GET", "/status", status, .is_routine = true }, { "POST", "/deeds/*/take", take },
	       { "POST", "/deeds/*/check", check }, { "POST", "/tenants/*/refresh", refresh });

static int kill_in_bucket(struct request *req, struct err *e)
{
	if (deed_kill_offered(req->params[0], req->tenant, e) < 0)
		return -1;
	log_event("info", "kill",
		  json_pack("{ss ss ss}", "sandbox", req->params[0], "tenant", req->tenant,
			    "reason", "asked"));
	return reply_json(req, 204, NULL);
}

static const struct route in_bucket = { .method = "DELETE",
					.path = "/sandboxes/*",
					.answer = kill_in_bucket };

static int admit(struct request *req, struct err *e)
{
	const char *tenant = request_header(req, TENANT_HEADER);

	if (!strings_match(request_header(req, TOKEN_HEADER), peer_auth_token())) {
		if (router_find(req, operation_routes) && req->route->is_public)
			return 0;
		return fail_as(e, ERR_DENIED,
			       "this is a node of a fleet; send the request to its gateway");
	}
	if (tenant || request_header(req, INTERNAL_HEADER))
		connection_protect(req->client, NULL);
	if (request_header(req, INTERNAL_HEADER))
		return router_find(req, errands) ?
			       0 :
			       fail_as(e, ERR_UNSUPPORTED,
				       "node '%s' lacks that errand; upgrade it", settings.node);
	if (tenant && replica_pull(tenant, e) < 0)
		return -1;
	if (router_admit(req, e) < 0)
		return -1;
	if (request_header(req, IN_BUCKET_HEADER) && req->tenant && req->params[0])
		req->route = &in_bucket;
	return 0;
}

/* What a client has been told holds on every node. */
static int answer(struct request *req, struct err *e)
{
	if (!req->tenant)
		return router_answer(req, e);
	if (req->instance && lifecycle_check_owner(req->instance, e) < 0)
		return -1;

	const bool is_create = req->route->is_creation && !req->instance; /* and no fork */
	if ((is_create ? idempotency_create(req, router_answer, e) : router_answer(req, e)) < 0)
		return -1;

	/* It has been carried out here, so its status must not send a gateway to another node. */
	if (!req->route->is_creation && replica_push(req->tenant, e) < 0)
		return fail_as(e, ERR_TIMED_OUT, "the call may yet take effect: %.900s", e->text);
	if (capacity_tell_fleet(req->tenant, false, e) < 0)
		log_failure("usage", NULL, e); /* the next settling tries again */
	return 0;
}

static bool lacks_sandbox(const struct request *req)
{
	if (!req->instance)
		return req->failure.code == (req->port ? ERR_UNREACHABLE : ERR_NOT_FOUND);

	scoped_instance_state view = instance_state(req->instance);
	return view.is_gone && !req->stay.inst; /* so nothing has been done */
}

static void add_to_failure(struct request *req)
{
	if (lacks_sandbox(req))
		reply_header(req, FAULT_HEADER, FAULT_ABSENT);
	else
		reply_header(req, FAULT_HEADER, "%d", http_status_of(&req->failure));
}

static bool is_any_address(const char *address)
{
	return strncmp(address, "0.0.0.0:", strlen("0.0.0.0:")) == 0 ||
	       strncmp(address, "[::]:", strlen("[::]:")) == 0;
}

int node_open(struct front *front, struct err *e)
{
	if (tenant_check_name(settings.node, e) < 0)
		return fail(e, "--node '%.200s' is invalid; give up to 63 letters, digits and ._-",
			    settings.node);
	if (settings.certificate)
		return fail(e, "a node makes its own certificate; give --tls-cert to the gateways");
	if (!settings.domain)
		return fail(e, "a node needs the name that leads to the gateways; give --domain");
	if (is_any_address(settings.address))
		return fail(e, "a node must listen on the address that Nomad lists; give that to "
			       "--listen");
	if (fleet_open(e) < 0 || peer_auth_open(e) < 0 || card_join(e) < 0 ||
	    file_cache_open(e) < 0)
		return -1;
	front->admit = admit;
	front->answer = answer;
	front->add_to_failure = add_to_failure;
	front->identity = peer_auth_identity();
	return nomad_start(e);
}

static int tidy(struct err *e)
{
	file_cache_sweep();
	return card_renew(e) ?: migration_tidy(e) ?: replica_pull_all(true, e);
}

static void *keep_in_step(void *unused)
{
	struct err e;

	for (uint64_t tidy_at = 0; !is_draining; sleep(RESCUE_PERIOD_S)) {
		if (monotonic_ns() >= tidy_at) {
			const bool has_failed = tidy(&e) < 0;

			if (has_failed)
				log_failure("tidy", NULL, &e);
			tidy_at = monotonic_ns() + TIDY_PERIOD_NS / (has_failed ? 60 : 1);
		}
		if (migration_notice(&e) < 0 || migration_rescue(&e) < 0)
			log_failure("rescue", NULL, &e);
	}
	return NULL;
}

int node_start(struct err *e)
{
	return start_thread(keep_in_step, NULL, e);
}
