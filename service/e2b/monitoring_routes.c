/* The routes for health, readiness, metrics and a tenant's usage. */
#include "service/core/warm_pool.h"
#include "service/e2b/router.h"
#include "service/http/metrics.h"

int route_health(struct request *req, struct err *e)
{
	return reply_json(req, 200, json_pack("{ss}", "status", "alive"));
}

static int readiness(struct request *req, struct err *e)
{
	if (req->service->is_draining)
		return fail_as(e, ERR_UNAVAILABLE, "the service is stopping");
	if (!pools_are_ready(req->service))
		return fail_as(e, ERR_UNAVAILABLE, "the pools are filling");
	return reply_json(req, 200, json_pack("{ss}", "status", "ready"));
}

static void print_instances(struct service *service, struct buffer *to)
{
	json_auto_t *states = json_pack("{si si si}", "running", 0, "hibernated", 0, "paused", 0);

	scoped_lock(&service->lock);
	list_for_each(struct instance, inst, &service->instances, in_service) {
		const char *unpaused = inst->state.is_awake ? "running" : "hibernated";

		counter_add(states, inst->state.is_paused ? "paused" : unpaused, 1);
	}
	metrics_print_family(to, "wick_sandboxes", "gauge", "The tenants' sandboxes.", "state",
			     states);
	metrics_print_family(to, "wick_sandbox_events_total", "counter", "Changes of state.",
			     "event", service->event_counts);
}

static int metrics(struct request *req, struct err *e)
{
	json_auto_t *warm = pools_count(req->service);

	print_instances(req->service, &req->reply);
	metrics_print_gauge(&req->reply, "wick_memory_bytes", "What running guests may take.",
			    capacity_used_mib(req->service) * MiB);
	metrics_print_gauge(&req->reply, "wick_memory_limit_bytes", "The most that is admitted.",
			    req->service->host.max_mib * MiB);
	metrics_print_family(&req->reply, "wick_pool_sandboxes", "gauge", "Those that wait warm.",
			     "template", warm);
	return metrics_reply(req);
}

static int usage(struct request *req, struct err *e)
{
	struct service *service = req->service;
	json_auto_t *rows = service->fleet.usage_rows ?
				    call_hook(service, usage_rows, req->tenant, e) :
				    usage_rows(service->db, req->tenant, e);

	return reply_result(req, 200,
			    usage_add_up(service->db, rows, request_query(req, "since"), e));
}

const struct route *const monitoring_routes =
	ROUTES({ "GET", "/health", route_health, .is_public = true, .is_quiet = true },
	       { "GET", "/ready", readiness, .is_public = true, .is_quiet = true },
	       { "GET", "/metrics", metrics, .is_public = true }, { "GET", "/usage", usage });
