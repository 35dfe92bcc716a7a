#include "service/fleet/gateway/key_cache.h"

#include "service/fleet/gateway/fan_out.h"
#include "service/fleet/node_record.h"
#include "service/fleet/peer_auth.h"

#define POINTERS "keys/" /* by a key's hash: its "tenant" */
#define FRESH_NS (10 * NS_PER_S)
#define NODE_RECORD_TTL_MS (3LL * 3600 * 1000) /* a node renews its record each hour */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By tag: "hash", "tenant", "is_revoked", the "etag" of the tenant's document, and "stale_at". */
static json_t *cache;

int fleet_key_announce(const char *key, const char *tenant, struct err *e)
{
	char hash[TOKEN_SIZE];

	return document_put(POINTERS, key_hash(key, hash), json_pack("{ss}", "tenant", tenant), e);
}

/* Returns a copy, or NULL. */
static json_t *cache_get(const char *tag)
{
	scoped_lock(&lock);
	return json_copy(json_object_get(cache, tag));
}

/* Takes @members. */
static void cache_update(const char *tag, json_t *members)
{
	scoped_lock(&lock);
	cache = cache ?: json_object();
	if (json_object_get(cache, tag))
		json_object_update_new(json_object_get(cache, tag), members);
	else
		json_object_set_new(cache, tag, members);
}

/* A key never changes its tenant, so its pointer is read once. */
static void cache_pointer(const char *hash, json_t *pointer)
{
	char tag[TAG_SIZE];

	cache_update(tag_copy(tag, hash),
		     json_pack("{ss ss}", "hash", hash, "tenant", text_at(pointer, "tenant")));
}

/* A token has only the start of its key's hash. $WICK_API_KEY has no pointer. */
static void look_up_tag(const char *tag)
{
	scoped_heap char *prefix = xasprintf(POINTERS "%s", tag);
	struct err ignored;
	json_auto_t *pointers = documents_get_all(prefix, &ignored);
	const char *rest;
	json_t *pointer;

	if (pointers)
		cache_update(tag, json_object());
	json_object_foreach(pointers, rest, pointer) {
		scoped_heap char *hash = xasprintf("%s%s", tag, rest);

		cache_pointer(hash, pointer);
	}
}

/* Returns true for one caller in each period, so that the others do not wait for the bucket. */
static bool claim_refresh(const char *tag)
{
	const json_int_t now = (json_int_t)monotonic_ns();

	scoped_lock(&lock);
	json_t *entry = json_object_get(cache, tag);
	if (!json_object_get(entry, "tenant") || now < number_at(entry, "stale_at"))
		return false;
	json_object_set_new(entry, "stale_at", json_integer(now + (json_int_t)FRESH_NS));
	return true;
}

/* While the bucket is out of reach, the last answer stands. */
static void refresh(const char *tag)
{
	json_auto_t *entry = cache_get(tag);
	scoped_document tenant = document_at(TENANTS, text_at(entry, "tenant"));
	struct err ignored;

	*stpncpy(tenant.etag, text_at(entry, "etag"), sizeof(tenant.etag) - 1) = '\0';
	if (document_read(&tenant, &ignored) < 0 || !tenant.json)
		return;

	json_t *row = json_object_get(json_object_get(tenant.json, "keys"), text_at(entry, "hash"));
	cache_update(tag, json_pack("{sb ss}", "is_revoked", number_at(row, "revoked") != 0, "etag",
				    tenant.etag));
}

bool fleet_key_is_known_revoked(const char *tag)
{
	json_auto_t *entry = cache_get(tag);

	return flag_at(entry, "is_revoked", false);
}

bool fleet_key_is_revoked(struct service *unused, const char *tag)
{
	json_auto_t *entry = cache_get(tag);

	if (!entry)
		look_up_tag(tag);
	if (claim_refresh(tag))
		refresh(tag);
	return fleet_key_is_known_revoked(tag);
}

static int look_up_hash(const struct request *req, const char *hash, struct err *e)
{
	scoped_document pointer = document_at(POINTERS, hash);
	scoped_slow_work work = { 0 };

	if (slow_work_begin(&work, req->client, e) < 0 || document_read(&pointer, e) < 0)
		return -1;
	if (!json_object_size(pointer.json))
		return key_fail_invalid(e);
	cache_pointer(hash, pointer.json);
	return 0;
}

int fleet_key_admit(struct request *req, struct err *e)
{
	const char *key = request_header(req, "X-API-Key");
	char hash[TOKEN_SIZE];

	if (key_is_operators(key)) {
		req->tenant = xstrdup(DEFAULT_TENANT);
		return 0;
	}
	if (!key || strlen(key) != KEY_SIZE - 1)
		return key_fail_invalid(e);

	const char *tag = tag_copy(req->credential, key_hash(key, hash));
	json_auto_t *before = cache_get(tag);
	if (!strings_match(text_at(before, "hash"), hash) && look_up_hash(req, hash, e) < 0)
		return -1;
	if (fleet_key_is_revoked(NULL, tag))
		return key_fail_invalid(e);

	json_auto_t *entry = cache_get(tag);
	req->tenant = xstrdup(text_at(entry, "tenant"));
	return 0;
}

/* The node records say where the nodes are, so this needs no access to Nomad. */
json_t *fleet_keys_notify_nodes(const char *tenant, struct err *e)
{
	json_auto_t *records = documents_get_all(NODE_RECORDS, e), *nodes = json_array();
	const char *tag;
	json_t *record;

	if (!records || peer_auth_open(e) < 0)
		return NULL;
	json_object_foreach(records, tag, record) {
		if (number_at(record, "renewed") + NODE_RECORD_TTL_MS > now_ms())
			json_array_append(nodes, record);
	}
	return fan_out_refresh(nodes, tenant);
}
