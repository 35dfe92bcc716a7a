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

static int status(struct call *call, struct err *e)
{
	const uint64_t free_mib = capacity_mib() - min_u64(capacity_used_mib(), capacity_mib());

	return reply_json(call, 200,
			  json_pack("{ss ss sb sb sI so}", "name", settings.node, "tag",
				    settings.tag, "is_ready", pools_are_ready(), "is_draining",
				    (bool)is_draining, "free_mib", (json_int_t)free_mib, "warm",
				    pools_count()));
}

/* One that was at work goes on with it. If there is no room for that, it is still safe here. */
static int take(struct call *call, struct err *e)
{
	scoped_stay stay = { 0 };

	if (!id_is_possible(call->names[0]))
		return refuse(e, 400, "the sandbox's id is invalid");
	call->box = moves_adopt(call->names[0], e);
	if (!call->box)
		return -1;
	if (call_query(call, "wake") && stay_begin(&stay, call->box, e) < 0)
		note_failure("wake", call->box->id, e);
	if (capacity_tell_fleet(call->box->tenant, false, e) < 0)
		note_failure("usage", NULL, e);
	return reply_json(call, 200, json_pack("{sb}", "is_awake", stay.box != NULL));
}

static int check(struct call *call, struct err *e)
{
	call->box = box_find(call->names[0], NULL, e);
	if ((!call->box || life_confirm(call->box, e) < 0) && e->errnum != 404)
		return -1;
	if (call->box && capacity_tell_fleet(call->box->tenant, false, e) < 0)
		return -1;
	return reply_json(call, 200, json_object());
}

static int refresh(struct call *call, struct err *e)
{
	return mirror_pull(call->names[0], e) ?: reply_json(call, 200, json_object());
}

static const struct route *const errands =
	ROUTES({ "GET", "/status", status, .is_routine = true }, { "POST", "/deeds/*/take", take },
	       { "POST", "/deeds/*/check", check }, { "POST", "/tenants/*/refresh", refresh });

static int kill_in_bucket(struct call *call, struct err *e)
{
	if (deed_kill_offered(call->names[0], call->tenant, e) < 0)
		return -1;
	note("info", "kill",
	     json_pack("{ss ss ss}", "sandbox", call->names[0], "tenant", call->tenant, "reason",
		       "asked"));
	return reply_json(call, 204, NULL);
}

static const struct route in_bucket = { .method = "DELETE",
					.path = "/sandboxes/*",
					.answer = kill_in_bucket };

static int admit(struct call *call, struct err *e)
{
	const char *tenant = call_header(call, TENANT_HEADER);

	if (!strings_match(call_header(call, TOKEN_HEADER), trust_token())) {
		if (router_find(call, operation_routes) && call->route->is_public)
			return 0;
		return refuse(e, 403, "this is a node of a fleet; send the request to its gateway");
	}
	if (tenant || call_header(call, ERRAND_HEADER))
		connection_protect(call->client, NULL);
	if (call_header(call, ERRAND_HEADER))
		return router_find(call, errands) ?
			       0 :
			       refuse(e, 501, "node '%s' lacks that errand; upgrade it",
				      settings.node);
	if (tenant && mirror_pull(tenant, e) < 0)
		return -1;
	if (router_admit(call, e) < 0)
		return -1;
	if (call_header(call, IN_BUCKET_HEADER) && call->tenant && call->names[0])
		call->route = &in_bucket;
	return 0;
}

/* What a client has been told holds on every node. */
static int answer(struct call *call, struct err *e)
{
	if (!call->tenant)
		return router_answer(call, e);
	if (call->box && life_confirm(call->box, e) < 0)
		return -1;

	const bool is_create = call->route->is_creation && !call->box; /* and no fork */
	if ((is_create ? idempotency_create(call, router_answer, e) : router_answer(call, e)) < 0)
		return -1;

	/* It has been carried out here, so its status must not send a gateway to another node. */
	if (!call->route->is_creation && mirror_push(call->tenant, e) < 0)
		return refuse(e, 504, "the call may yet take effect: %.900s", e->text);
	if (capacity_tell_fleet(call->tenant, false, e) < 0)
		note_failure("usage", NULL, e); /* the next settling tries again */
	return 0;
}

static bool lacks_sandbox(const struct call *call, int status)
{
	if (!call->box)
		return status == (call->port ? 502 : 404);

	scoped_view view = box_view(call->box);
	return view.is_gone && !call->stay.box; /* so nothing has been done */
}

static void add_to_failure(struct call *call)
{
	const int status = status_of(&call->failure);

	if (lacks_sandbox(call, status))
		reply_header(call, FAULT_HEADER, FAULT_ABSENT);
	else
		reply_header(call, FAULT_HEADER, "%d", status);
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
	if (fleet_open(e) < 0 || trust_open(e) < 0 || card_join(e) < 0 || cache_open(e) < 0)
		return -1;
	front->admit = admit;
	front->answer = answer;
	front->add_to_failure = add_to_failure;
	front->identity = trust_identity();
	return nomad_start(e);
}

static int tidy(struct err *e)
{
	cache_sweep();
	return card_renew(e) ?: moves_tidy(e) ?: mirror_pull_all(true, e);
}

static void *keep_in_step(void *unused)
{
	struct err e;

	for (uint64_t tidy_at = 0; !is_draining; sleep(RESCUE_PERIOD_S)) {
		if (monotonic_ns() >= tidy_at) {
			const bool has_failed = tidy(&e) < 0;

			if (has_failed)
				note_failure("tidy", NULL, &e);
			tidy_at = monotonic_ns() + TIDY_PERIOD_NS / (has_failed ? 60 : 1);
		}
		if (moves_notice(&e) < 0 || moves_rescue(&e) < 0)
			note_failure("rescue", NULL, &e);
	}
	return NULL;
}

int node_start(struct err *e)
{
	return start_thread(keep_in_step, NULL, e);
}
