/* The calls that make sandboxes. */
#include "service/e2b/sandbox_creation.h"

#include <ctype.h>
#include <xxhash.h>

#include "sandbox/exec/result.h"
#include "service/core/network_policy.h"
#include "service/core/template_catalog.h"
#include "service/e2b/access_tokens.h"
#include "service/e2b/sandbox_info.h"

#define FIRST_API_TIMEOUT_S 15
#define FORKS_MAX 100
#define IDEMPOTENCY_KEY_MAX 255

json_int_t timeout_of(json_t *request, json_int_t otherwise)
{
	return json_object_get(request, "timeout") ? number_at(request, "timeout") : otherwise;
}

static int check_request(struct request *req, struct err *e)
{
	json_t *body = req->json;

	if (is_draining)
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
	return network_policy_check(network, req->tenant, e);
}

static json_t *make_facts(const struct request *req, const struct source *source,
			  json_int_t timeout_s)
{
	json_t *body = req->json;

	return json_pack("{ss ss* sO* sI sb sb s{ss sb}}", "templateID", source->id, "alias",
			 source->name, "metadata", json_object_get(body, "metadata"), "timeout",
			 timeout_s, "autoPauseMemory", flag_at(body, "autoPauseMemory", true),
			 SHARED_TOKENS, false, "lifecycle", "onTimeout",
			 flag_at(body, "autoPause", false) ? "pause" : "kill", "autoResume",
			 flag_at(json_object_get(body, "autoResume"), "enabled", false));
}

static json_t *make_private(json_t *body, const struct source *source)
{
	json_t *env = json_copy(source->env) ?: json_object();
	json_t *network = json_copy(json_object_get(body, "network")) ?: json_object();

	json_object_update(env, json_object_get(body, "envVars"));
	json_object_set_new(env, "E2B_TEMPLATE_ID", json_string(source->id));
	json_object_set(network, "allow_internet_access",
			json_object_get(body, "allow_internet_access"));
	return json_pack("{so so}", "env", env, "network", network);
}

/* @attempt is added to its facts. */
static int create(struct request *req, json_t *attempt, struct err *e)
{
	const bool is_first_api = strcmp(req->route->path, "/sandboxes") == 0;
	const json_int_t timeout_s = timeout_of(req->json, is_first_api ? FIRST_API_TIMEOUT_S :
									  DEFAULT_TIMEOUT_S);
	const struct vm_size asked = { .cpus = number_at(req->json, "cpuCount"),
				       .memory_mib = number_at(req->json, "memoryMB") };
	scoped_source source = SOURCE_INIT;
	scoped_unassigned unassigned = UNASSIGNED_INIT;

	if (catalog_find(&source, req->tenant, text_at(req->json, "templateID"), e) < 0 ||
	    catalog_clone(&source, req->tenant, asked, &unassigned, e) < 0)
		return -1;

	json_auto_t *metadata = make_facts(req, &source, timeout_s),
		    *secrets = make_private(req->json, &source);
	json_object_set(metadata, "attempt", attempt);
	req->instance = lifecycle_assign(&unassigned, req->tenant, metadata, secrets, timeout_s, e);
	return req->instance ? reply_json(req, 201, describe_handle(req, req->instance)) : -1;
}

static bool is_from_attempt(struct instance *inst, void *attempt)
{
	return json_equal(json_array_get(json_object_get(inst->metadata, "attempt"), 0),
			  json_array_get(attempt, 0));
}

/* Returns false if it is so already. */
static bool mark_attempt(const char *name, bool is_under_way)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static json_t *under_way;

	scoped_lock(&lock);
	under_way = under_way ?: json_object();
	if (!is_under_way)
		return json_object_del(under_way, name) == 0;
	return !json_object_get(under_way, name) &&
	       json_object_set(under_way, name, json_null()) == 0;
}

static int create_once(struct request *req, json_t *attempt, struct err *e)
{
	scoped_instances earlier = instances_select(is_from_attempt, attempt);

	for_each_instance(at, earlier) {
		if (json_equal(json_object_get((*at)->metadata, "attempt"), attempt))
			return reply_json(req, 201, describe_handle(req, *at));
		return fail_as(
			e, ERR_CONFLICT,
			"the Idempotency-Key was used for another request; choose a new one");
	}
	return create(req, attempt, e);
}

int creation_create(struct request *req, struct err *e)
{
	const char *key = request_header(req, "Idempotency-Key");

	if (check_request(req, e) < 0)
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
	if (!mark_attempt(name, true))
		return fail_as(e, ERR_CONFLICT,
			       "a request with that Idempotency-Key is under way; try again");

	const int result = create_once(req, attempt, e);
	mark_attempt(name, false);
	return result;
}

static json_t *fork_once(struct request *req, struct err *e)
{
	const json_int_t timeout_s = timeout_of(req->json, DEFAULT_TIMEOUT_S);
	json_auto_t *metadata = json_copy(req->instance->metadata);
	scoped_instance_state view = instance_state(req->instance);
	scoped_unassigned unassigned = UNASSIGNED_INIT;

	json_object_del(metadata, "attempt");
	json_object_set(metadata, SHARED_TOKENS, json_false());
	json_object_set_new(metadata, "timeout", json_integer(timeout_s));

	scoped_instance *copy = lifecycle_copy(req->instance, &unassigned, false, e) < 0 ?
					NULL :
					lifecycle_assign(&unassigned, req->tenant, metadata,
							 view.secrets, timeout_s, e);
	return copy ? json_pack("{so}", "sandbox", describe_handle(req, copy)) : NULL;
}

int creation_fork(struct request *req, struct err *e)
{
	if (fields_check(req->json, e, TIMEOUT_FIELD, { "count", FIELD_U32, FORKS_MAX }) < 0)
		return -1;

	json_auto_t *results = json_array();
	for (json_int_t i = 0; i < (number_at(req->json, "count") ?: 1); i++) {
		json_t *result = fork_once(req, e);

		if (!result && !i)
			return -1;
		json_array_append_new(results, result ?:
							json_pack("{s{si so}}", "error", "code",
								  http_status_of(e), "message",
								  json_printable(e->text)));
	}
	return reply_json(req, 201, json_incref(results));
}
