#include "service/fleet/keys.h"

#include "service/fleet/card.h"
#include "service/fleet/census.h"
#include "service/fleet/mirror.h"
#include "service/fleet/trust.h"
#include "service/tenants.h"

#define POINTERS "keys/" /* by a key's hash: its "tenant" */
#define FRESH_NS (10 * NS_PER_S)
#define CARD_LIFE_MS (3LL * 3600 * 1000) /* a node that runs renews its card each hour */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By hash: "tenant", "is_revoked", the "etag" of the tenant's document, and "stale_at". */
static json_t *known;

int fleet_key_announce(const char *key, const char *tenant, struct err *e)
{
	char hash[TOKEN_SIZE];
	scoped_document pointer = document_at(POINTERS "%s", key_hash(key, hash));
	json_auto_t *json = json_pack("{ss}", "tenant", tenant);

	return document_write(&pointer, json, e);
}

/* Returns a copy, or NULL. */
static json_t *recall(const char *hash)
{
	hold(&lock);
	return json_copy(json_object_get(known, hash));
}

/* Takes @members. */
static void remember(const char *hash, json_t *members)
{
	hold(&lock);
	known = known ?: json_object();
	if (json_object_get(known, hash))
		json_object_update_new(json_object_get(known, hash), members);
	else
		json_object_set_new(known, hash, members);
}

/* Says yes to one caller in each period, so that the others do not wait for the bucket. */
static bool is_due(const char *hash)
{
	const json_int_t now = (json_int_t)monotonic_ns();

	hold(&lock);
	json_t *entry = json_object_get(known, hash);
	if (!entry || now < number_at(entry, "stale_at"))
		return false;
	json_object_set_new(entry, "stale_at", json_integer(now + (json_int_t)FRESH_NS));
	return true;
}

/* While the bucket is out of reach, the last answer stands. */
static void refresh(const char *hash)
{
	json_auto_t *entry = recall(hash);
	scoped_document tenant = document_at(TENANTS "%s", text_at(entry, "tenant"));
	struct err ignored;

	*stpncpy(tenant.etag, text_at(entry, "etag"), sizeof(tenant.etag) - 1) = '\0';
	if (document_read(&tenant, &ignored) < 0 || !tenant.json)
		return;

	json_t *row = json_object_get(json_object_get(tenant.json, "keys"), hash);
	remember(hash, json_pack("{sb ss}", "is_revoked", number_at(row, "revoked") != 0, "etag",
				 tenant.etag));
}

bool fleet_key_is_revoked(const char *hash)
{
	if (is_due(hash))
		refresh(hash);

	json_auto_t *entry = recall(hash);
	return flag_at(entry, "is_revoked", false);
}

/* A key never changes its tenant, so its pointer is read once. */
static int look_up(const char *hash, struct err *e)
{
	scoped_document pointer = document_at(POINTERS "%s", hash);
	json_auto_t *entry = recall(hash);

	if (entry)
		return 0;
	if (document_read(&pointer, e) < 0)
		return -1;
	if (!json_object_size(pointer.json))
		return key_refuse(e);
	remember(hash, json_pack("{ss}", "tenant", text_at(pointer.json, "tenant")));
	return 0;
}

char *fleet_key_find_tenant(const char *key, struct err *e)
{
	char hash[TOKEN_SIZE];

	if (key_is_ours(key))
		return xstrdup(DEFAULT_TENANT);
	if (!key || strlen(key) != KEY_SIZE - 1) {
		key_refuse(e);
		return NULL;
	}
	if (look_up(key_hash(key, hash), e) < 0)
		return NULL;
	if (fleet_key_is_revoked(hash)) {
		key_refuse(e);
		return NULL;
	}

	json_auto_t *entry = recall(hash);
	return xstrdup(text_at(entry, "tenant"));
}

/* The cards say where the nodes are, so this needs no access to Nomad. */
json_t *fleet_keys_tell_nodes(const char *tenant, struct err *e)
{
	json_auto_t *cards = documents_read(CARDS, e), *nodes = json_array();
	const char *tag;
	json_t *card;

	if (!cards || trust_open(e) < 0)
		return NULL;
	json_object_foreach(cards, tag, card) {
		if (number_at(card, "renewed") + CARD_LIFE_MS > now_ms())
			json_array_append(nodes, card);
	}
	return census_refresh(nodes, tenant);
}
