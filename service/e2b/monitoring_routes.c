#include "service/core/warm_pool.h"
#include "service/e2b/router.h"
#include "service/fleet/usage.h"
#include "service/http/metrics.h"
#include "service/tenants/api_keys.h"

int route_health(struct request *req, struct err *e)
{
	return reply_json(req, 200, json_pack("{ss}", "status", "alive"));
}

static int readiness(struct request *req, struct err *e)
{
	if (is_draining || !pools_are_ready())
		return fail_as(e, ERR_UNAVAILABLE,
			       is_draining ? "the service is stopping" : "the pools are filling");
	return reply_json(req, 200, json_pack("{ss}", "status", "ready"));
}

static int metrics(struct request *req, struct err *e)
{
	metrics_print(&req->reply);
	return reply_stream(req, 200, "text/plain; version=0.0.4", NULL);
}

static int usage(struct request *req, struct err *e)
{
	json_auto_t *rows = (settings.node ? fleet_usage_rows : usage_rows)(req->tenant, e);
	json_t *days = usage_add_up(rows, request_query(req, "since"), e);

	return days ? reply_json(req, 200, days) : -1;
}

const struct route *const operation_routes =
	ROUTES({ "GET", "/health", route_health, .is_public = true, .is_routine = true },
	       { "GET", "/ready", readiness, .is_public = true, .is_routine = true },
	       { "GET", "/metrics", metrics, .is_public = true }, { "GET", "/usage", usage });
