/* The routes that create, change and end sandboxes. */
#include <ctype.h>
#include <xxhash.h>

#include "service/core/network_policy.h"
#include "service/core/warm_pool.h"
#include "service/e2b/router.h"
#include "service/e2b/sandbox_info.h"

#define DEFAULT_TIMEOUT_S 300
#define FIRST_API_TIMEOUT_S 15
#define FORKS_MAX 100
#define IDEMPOTENCY_KEY_MAX 255

#define TIMEOUT_FIELD { "timeout", FIELD_U32, SANDBOX_SECONDS_MAX }
/* The members of "network" that can be changed later, and those that can be given only empty. */
#define RULE_FIELDS                                                              \
	{ "allowOut", FIELD_STRINGS, 1024 }, { "denyOut", FIELD_STRINGS, 1024 }, \
		{ "rules", FIELD_OBJECT }, UNSUPPORTED_FIELD("dnsServers"),      \
		UNSUPPORTED_FIELD("egressProxy")

static json_int_t timeout_of(json_t *request, json_int_t otherwise)
{
	return json_object_get(request, "timeout") ? number_at(request, "timeout") : otherwise;
}

static int check_create(struct request *req, struct err *e)
{
	json_t *body = req->json;

	if (req->service->is_draining)
		return fail_as(e, ERR_UNAVAILABLE, "the service is stopping; try again");
	if (fields_check(body, e, { "templateID", FIELD_STRING, 512, true }, TIMEOUT_FIELD,
			 { "metadata", FIELD_STRING_MAP, 64 * KiB },
			 { "envVars", FIELD_STRING_MAP, MiB, .is_env = true },
			 { "cpuCount", FIELD_U32, SANDBOX_CPUS_MAX },
			 { "memoryMB", FIELD_U32, SANDBOX_MIB_MAX },
			 { "allow_internet_access", FIELD_BOOL }, { "network", FIELD_OBJECT },
			 { "autoPause", FIELD_BOOL }, { "autoPauseMemory", FIELD_BOOL },
			 { "autoResume", FIELD_OBJECT }, { "secure", FIELD_BOOL },
			 { "volumeMounts", FIELD_UNSUPPORTED }, { "iam", FIELD_UNSUPPORTED }) < 0 ||
	    fields_check(json_object_get(body, "autoResume"), e, { "enabled", FIELD_BOOL }) < 0)
		return -1;

	json_t *network = json_object_get(body, "network");
	if (fields_check(network, e, RULE_FIELDS, { "allowPublicTraffic", FIELD_BOOL },
			 { "maskRequestHost", FIELD_STRING, 255 },
			 { "httpsPorts", FIELD_UNSUPPORTED },
			 { "exposeLocalhostPorts", FIELD_BOOL }) < 0)
		return -1;
	if (!flag_at(network, "exposeLocalhostPorts", true))
		return fail_as(
			e, ERR_INVALID,
			"Wick does not support 'exposeLocalhostPorts' as false; leave it out");
	for (const char *at = text_at(network, "maskRequestHost"); *at; at++) {
		if (!isgraph((unsigned char)*at))
			return fail_as(
				e, ERR_INVALID,
				"'maskRequestHost' is invalid; give a host, and perhaps a port");
	}
	return network_policy_check(req->service, req->tenant, network, e);
}

static json_t *make_metadata(json_t *body, const struct source *source, json_int_t timeout_s)
{
	return json_pack("{ss ss* sO* sI sb sb s{ss sb}}", "templateID", source->id, "alias",
			 source->name, "metadata", json_object_get(body, "metadata"), "timeout",
			 timeout_s, "autoPauseMemory", flag_at(body, "autoPauseMemory", true),
			 SHARED_TOKENS, false, "lifecycle", "onTimeout",
			 flag_at(body, "autoPause", false) ? "pause" : "kill", "autoResume",
			 flag_at(json_object_get(body, "autoResume"), "enabled", false));
}

static json_t *make_secrets(json_t *body, const struct source *source)
{
	json_t *env = json_copy(source->env) ?: json_object();
	json_t *network = json_copy(json_object_get(body, "network")) ?: json_object();

	json_object_update(env, json_object_get(body, "envVars"));
	json_object_set_new(env, "E2B_TEMPLATE_ID", json_string(source->id));
	json_object_set(network, "allow_internet_access",
			json_object_get(body, "allow_internet_access"));
	return json_pack("{so so}", "env", env, "network", network);
}

/* @attempt, which may be NULL, is the Idempotency-Key and a hash of the body. */
static int create(struct request *req, json_t *attempt, struct err *e)
{
	const char *template = text_at(req->json, "templateID");
	const bool is_first_api = strcmp(req->route->path, "/sandboxes") == 0;
	const json_int_t default_s = is_first_api ? FIRST_API_TIMEOUT_S : DEFAULT_TIMEOUT_S;
	const struct vm_size asked = { .cpus = number_at(req->json, "cpuCount"),
				       .memory_mib = number_at(req->json, "memoryMB") };
	scoped_source source = { 0 };
	scoped_unassigned made = UNASSIGNED_INIT;

	if (catalog_find(req->service, &source, req->tenant, template, e) < 0 ||
	    pools_take(req->service, &source, req->tenant, asked, &made, e) < 0)
		return -1;

	json_auto_t *metadata = make_metadata(req->json, &source, timeout_of(req->json, default_s));
	json_auto_t *secrets = make_secrets(req->json, &source);
	json_object_set(metadata, "attempt", attempt);
	req->instance = lifecycle_assign(req->service, &made, req->tenant, metadata, secrets, e);
	if (!req->instance)
		return -1;
	return reply_json(req, 201, describe_handle(req, req->instance));
}

/* Returns false if nothing has changed. */
static bool set_pending(struct service *service, const char *name, bool is_pending)
{
	scoped_lock(&service->lock);
	if (!is_pending)
		return json_object_del(service->pending_creates, name) == 0;
	return counter_add(service->pending_creates, name, 1) == 1;
}

static int create_once(struct request *req, json_t *attempt, struct err *e)
{
	scoped_instances earlier = instances_select(req->service, instance_has_idempotency_key,
						    (void *)text_in(attempt, 0));

	if (!earlier.count)
		return create(req, attempt, e);
	if (json_equal(json_object_get(earlier.items[0]->metadata, "attempt"), attempt))
		return reply_json(req, 201, describe_handle(req, earlier.items[0]));
	return fail_as(e, ERR_CONFLICT,
		       "the Idempotency-Key was used for another request; choose a new one");
}

static int create_sandbox(struct request *req, struct err *e)
{
	const char *key = request_header(req, "Idempotency-Key");

	if (check_create(req, e) < 0)
		return -1;
	if (!key)
		return create(req, NULL, e);

	scoped_heap char *name = xasprintf("%s %s", req->tenant, key);
	scoped_heap char *body = json_dumps(req->json, JSON_SORT_KEYS);
	json_auto_t *attempt = json_pack("[s I]", name,
					 (json_int_t)(XXH64(body, strlen(body), 0) >> 32));
	if (!attempt || strlen(key) > IDEMPOTENCY_KEY_MAX)
		return fail_as(e, ERR_INVALID,
			       "the Idempotency-Key is invalid; give up to %d bytes of text",
			       IDEMPOTENCY_KEY_MAX);
	if (!set_pending(req->service, name, true))
		return fail_as(e, ERR_CONFLICT,
			       "a request with that Idempotency-Key is under way; try again");

	const int result = create_once(req, attempt, e);
	set_pending(req->service, name, false);
	return result;
}

static json_t *fork_once(struct request *req, struct err *e)
{
	json_auto_t *metadata = json_copy(req->instance->metadata);
	scoped_instance_state state = instance_state(req->instance);
	scoped_unassigned made = UNASSIGNED_INIT;

	json_object_del(metadata, "attempt");
	json_object_set(metadata, SHARED_TOKENS, json_false());
	json_object_set_new(metadata, "timeout",
			    json_integer(timeout_of(req->json, DEFAULT_TIMEOUT_S)));
	if (lifecycle_copy(req->instance, &made, false, e) < 0)
		return NULL;

	scoped_instance *copy = lifecycle_assign(req->service, &made, req->tenant, metadata,
						 state.secrets, e);
	return copy ? json_pack("{so}", "sandbox", describe_handle(req, copy)) : NULL;
}

static int fork_sandbox(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, TIMEOUT_FIELD, { "count", FIELD_U32, FORKS_MAX }) < 0)
		return -1;

	json_auto_t *results = json_array();
	for (json_int_t i = 0; i < (number_at(req->json, "count") ?: 1); i++) {
		json_t *result = fork_once(req, e);

		if (!result && !i)
			return -1;
		if (!result)
			result = json_pack("{s{si so}}", "error", "code", http_status_of(e),
					   "message", json_printable(e->text));
		json_array_append_new(results, result);
	}
	return reply_json(req, 201, json_incref(results));
}

static int find(struct request *req, struct err *e)
{
	req->instance = instance_find(req->service, req->params[0], req->tenant, e);
	return req->instance ? 0 : -1;
}

static int get(struct request *req, struct err *e)
{
	scoped_guest_ref *guest = guest_ref_peek(req->instance); /* which notices a `wick rm` */
	scoped_instance_state state = instance_state(req->instance);

	if (!guest && state.is_gone)
		return instance_fail_not_found(req->instance->id, e);
	return reply_json(req, 200, describe_detail(req, req->instance));
}

static int kill_sandbox(struct request *req, struct err *e)
{
	if (lifecycle_kill(req->instance, e) < 0)
		return -1;
	instance_unref(&req->instance); /* so that its files have gone when the client hears */
	return 0;
}

static int connect_to(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, TIMEOUT_FIELD, { "memory", FIELD_BOOL }) < 0)
		return -1;

	const int was_paused = lifecycle_resume(req->instance,
						timeout_of(req->json, DEFAULT_TIMEOUT_S),
						flag_at(req->json, "memory", true), e);
	if (was_paused < 0)
		return -1;
	return reply_json(req, was_paused ? 201 : 200, describe_handle(req, req->instance));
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
	if (fields_check(req->json, e, { "timeout", FIELD_U32, SANDBOX_SECONDS_MAX, true }) < 0)
		return -1;
	return lifecycle_set_timeout(req->instance, number_at(req->json, "timeout"), e);
}

static int pause_sandbox(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, { "memory", FIELD_BOOL }) < 0)
		return -1;
	return lifecycle_pause(req->instance, flag_at(req->json, "memory", true), e);
}

static int set_network(struct request *req, struct err *e)
{
	static const char *const fixed[] = { "allowPublicTraffic", "maskRequestHost" };
	scoped_instance_state state = instance_state(req->instance);
	json_t *old = json_object_get(state.secrets, "network");

	if (fields_check(req->json, e, RULE_FIELDS, { "allow_internet_access", FIELD_BOOL }) < 0 ||
	    network_policy_check(req->service, req->tenant, req->json, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		json_object_set(req->json, fixed[i], json_object_get(old, fixed[i]));
	return lifecycle_set_network(req->instance, req->json, e);
}

static int snapshot(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, { "name", FIELD_STRING, 512 }, { "memory", FIELD_BOOL }) < 0)
		return -1;

	json_auto_t *made = catalog_add_snapshot(req->instance, text_or_null_at(req->json, "name"),
						 flag_at(req->json, "memory", true), e);
	if (!made)
		return -1;
	return reply_json(req, 201, describe_snapshot(made));
}

const struct route *const sandbox_routes =
	ROUTES({ "POST", "/v2/sandboxes", create_sandbox, .is_creation = true },
	       { "POST", "/sandboxes", create_sandbox, .is_creation = true },
	       { "GET", "/v2/sandboxes", route_list_sandboxes },
	       { "GET", "/sandboxes/*", get, .begin = find },
	       { "DELETE", "/sandboxes/*", kill_sandbox, .begin = find },
	       { "POST", "/v2/sandboxes/*/connect", connect_to, .begin = find },
	       { "POST", "/sandboxes/*/connect", connect_to, .begin = find },
	       { "POST", "/sandboxes/*/resume", resume, .begin = find },
	       { "POST", "/sandboxes/*/timeout", set_timeout, .begin = find },
	       { "POST", "/sandboxes/*/pause", pause_sandbox, .begin = find },
	       { "POST", "/sandboxes/*/fork", fork_sandbox, .is_creation = true, .begin = find },
	       { "POST", "/sandboxes/*/snapshots", snapshot, .begin = find },
	       { "GET", "/sandboxes/*/metrics", route_sandbox_metrics, .begin = find },
	       { "PUT", "/sandboxes/*/network", set_network, .begin = find });
