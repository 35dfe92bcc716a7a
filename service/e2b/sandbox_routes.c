#include "service/core/network_policy.h"
#include "service/core/template_catalog.h"
#include "service/e2b/router.h"
#include "service/e2b/sandbox_creation.h"
#include "service/e2b/sandbox_info.h"

static int find(struct request *req, struct err *e)
{
	req->instance = instance_find(req->params[0], req->tenant, e);
	return req->instance ? 0 : -1;
}

static int get(struct request *req, struct err *e)
{
	scoped_stay stay = { 0 };

	stay_peek(&stay, req->instance); /* which notices one that `wick rm` has removed */

	scoped_instance *still_there = instance_find(req->instance->id, req->tenant, e);
	return still_there ? reply_json(req, 200, describe_detail(req, req->instance)) : -1;
}

static int kill_sandbox(struct request *req, struct err *e)
{
	if (lifecycle_kill(req->instance, "asked", e) < 0)
		return -1;
	instance_unref(&req->instance); /* so that its files have gone when the client hears */
	return reply_json(req, 204, NULL);
}

static int connect_to(struct request *req, struct err *e)
{
	const int was_paused =
		fields_check(req->json, e, TIMEOUT_FIELD, { "memory", FIELD_BOOL }) ?:
			lifecycle_resume(req->instance, timeout_of(req->json, DEFAULT_TIMEOUT_S),
					 flag_at(req->json, "memory", true), e);

	return was_paused < 0 ?
		       -1 :
		       reply_json(req, was_paused ? 201 : 200, describe_handle(req, req->instance));
}

static int resume(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, TIMEOUT_FIELD, { "autoPause", FIELD_UNSUPPORTED }) < 0 ||
	    lifecycle_resume(req->instance, timeout_of(req->json, DEFAULT_TIMEOUT_S), true, e) < 0)
		return -1;
	return reply_json(req, 201, describe_handle(req, req->instance));
}

static int set_timeout(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, { "timeout", FIELD_U32, SANDBOX_SECONDS_MAX, true }) < 0 ||
	    lifecycle_set_timeout(req->instance, number_at(req->json, "timeout"), e) < 0)
		return -1;
	return reply_json(req, 204, NULL);
}

static int pause_sandbox(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, { "memory", FIELD_BOOL }) < 0 ||
	    lifecycle_pause(req->instance, flag_at(req->json, "memory", true), "asked", e) < 0)
		return -1;
	return reply_json(req, 204, NULL);
}

static int set_network(struct request *req, struct err *e)
{
	static const char *const lasting[] = { "allowPublicTraffic", "maskRequestHost" };
	scoped_instance_state view = instance_state(req->instance);

	if (fields_check(req->json, e, RULE_FIELDS, { "allow_internet_access", FIELD_BOOL }) < 0 ||
	    network_policy_check(req->json, req->tenant, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(lasting); i++)
		json_object_set(req->json, lasting[i],
				json_object_get(json_object_get(view.secrets, "network"),
						lasting[i]));
	return lifecycle_set_network(req->instance, req->json, e) ?: reply_json(req, 204, NULL);
}

static int snapshot(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, { "name", FIELD_STRING, 512 }, { "memory", FIELD_BOOL }) < 0)
		return -1;

	json_t *made = catalog_add_snapshot(req->instance, text_or_null_at(req->json, "name"),
					    flag_at(req->json, "memory", true), e);
	return made ? reply_json(req, 201, made) : -1;
}

const struct route *const sandbox_routes =
	ROUTES({ "POST", "/v2/sandboxes", creation_create, .is_creation = true },
	       { "POST", "/sandboxes", creation_create, .is_creation = true },
	       { "GET", "/v2/sandboxes", describe_list },
	       { "GET", "/sandboxes/*", get, .begin = find },
	       { "DELETE", "/sandboxes/*", kill_sandbox, .begin = find },
	       { "POST", "/v2/sandboxes/*/connect", connect_to, .begin = find },
	       { "POST", "/sandboxes/*/connect", connect_to, .begin = find },
	       { "POST", "/sandboxes/*/resume", resume, .begin = find },
	       { "POST", "/sandboxes/*/timeout", set_timeout, .begin = find },
	       { "POST", "/sandboxes/*/pause", pause_sandbox, .begin = find },
	       { "POST", "/sandboxes/*/fork", creation_fork, .is_creation = true, .begin = find },
	       { "POST", "/sandboxes/*/snapshots", snapshot, .begin = find },
	       { "GET", "/sandboxes/*/metrics", describe_metrics, .begin = find },
	       { "PUT", "/sandboxes/*/network", set_network, .begin = find });
