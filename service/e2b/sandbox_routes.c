#include "service/core/network_policy.h"
#include "service/core/template_catalog.h"
#include "service/e2b/router.h"
#include "service/e2b/sandbox_creation.h"
#include "service/e2b/sandbox_info.h"
#include "service/members.h"

static int find(struct call *call, struct err *e)
{
	call->box = box_find(call->names[0], call->tenant, e);
	return call->box ? 0 : -1;
}

static int get(struct call *call, struct err *e)
{
	scoped_stay stay = { 0 };

	stay_peek(&stay, call->box); /* which notices one that `wick rm` has removed */

	scoped_box *still_there = box_find(call->box->id, call->tenant, e);
	return still_there ? reply_json(call, 200, describe_detail(call, call->box)) : -1;
}

static int kill_sandbox(struct call *call, struct err *e)
{
	if (life_kill(call->box, "asked", e) < 0)
		return -1;
	box_drop(&call->box); /* so that its files have gone when the client hears */
	return reply_json(call, 204, NULL);
}

static int connect_to(struct call *call, struct err *e)
{
	const int was_paused =
		members_check(call->json, MEMBERS(TIMEOUT_MEMBER, { "memory", MEMBER_FLAG }), e) ?:
			life_resume(call->box, timeout_of(call->json, DEFAULT_TIMEOUT_S),
				    flag_at(call->json, "memory", true), e);

	return was_paused < 0 ?
		       -1 :
		       reply_json(call, was_paused ? 201 : 200, describe_handle(call, call->box));
}

static int resume(struct call *call, struct err *e)
{
	if (members_check(call->json, MEMBERS(TIMEOUT_MEMBER, { "autoPause", MEMBER_UNSUPPORTED }),
			  e) < 0 ||
	    life_resume(call->box, timeout_of(call->json, DEFAULT_TIMEOUT_S), true, e) < 0)
		return -1;
	return reply_json(call, 201, describe_handle(call, call->box));
}

static int set_timeout(struct call *call, struct err *e)
{
	if (members_check(call->json,
			  MEMBERS({ "timeout", MEMBER_NUMBER, SANDBOX_SECONDS_MAX, true }),
			  e) < 0 ||
	    life_set_timeout(call->box, number_at(call->json, "timeout"), e) < 0)
		return -1;
	return reply_json(call, 204, NULL);
}

static int pause_sandbox(struct call *call, struct err *e)
{
	if (members_check(call->json, MEMBERS({ "memory", MEMBER_FLAG }), e) < 0 ||
	    life_pause(call->box, flag_at(call->json, "memory", true), "asked", e) < 0)
		return -1;
	return reply_json(call, 204, NULL);
}

static int set_network(struct call *call, struct err *e)
{
	static const char *const lasting[] = { "allowPublicTraffic", "maskRequestHost" };
	scoped_view view = box_view(call->box);

	if (members_check(call->json,
			  MEMBERS(RULE_MEMBERS, { "allow_internet_access", MEMBER_FLAG }), e) < 0 ||
	    fence_check(call->json, call->tenant, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(lasting); i++)
		json_object_set(call->json, lasting[i],
				json_object_get(json_object_get(view.private, "network"),
						lasting[i]));
	return life_set_network(call->box, call->json, e) ?: reply_json(call, 204, NULL);
}

static int snapshot(struct call *call, struct err *e)
{
	if (members_check(call->json,
			  MEMBERS({ "name", MEMBER_TEXT, 512 }, { "memory", MEMBER_FLAG }), e) < 0)
		return -1;

	json_t *made = catalog_add_snapshot(call->box, text_or_null_at(call->json, "name"),
					    flag_at(call->json, "memory", true), e);
	return made ? reply_json(call, 201, made) : -1;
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
