#include "service/tenants/api_keys.h"

#include <ctype.h>
#include <sodium.h>

#include "service/tenants/database.h"

#define KEY_PREFIX "e2b_" /* which some SDKs insist on */
#define KEY_ID_LEN 12
#define TENANT_NAME_MAX 63

/* A key is random and long, so a fast hash is enough. */
const char *key_hash(const char *key, char hash[TOKEN_SIZE])
{
	uint8_t digest[TOKEN_SIZE / 2];

	crypto_generichash(digest, sizeof(digest), (const uint8_t *)key, strlen(key), NULL, 0);
	return sodium_bin2hex(hash, TOKEN_SIZE, digest, sizeof(digest));
}

int tenant_check_name(const char *tenant, struct err *e)
{
	bool is_valid = isalnum((unsigned char)*tenant) && strlen(tenant) <= TENANT_NAME_MAX;

	for (const char *at = tenant; *at; at++)
		is_valid &= isalnum((unsigned char)*at) || strchr("._-", *at);
	if (is_valid)
		return 0;
	return fail(e, "'%.200s' cannot name a tenant; use up to %d letters, digits and ._-",
		    tenant, TENANT_NAME_MAX);
}

int key_add(const char *tenant, char key[KEY_SIZE], struct err *e)
{
	uint8_t random[(KEY_SIZE - sizeof(KEY_PREFIX)) / 2];
	char hash[TOKEN_SIZE];

	randombytes_buf(random, sizeof(random));
	sodium_bin2hex(stpcpy(key, KEY_PREFIX), KEY_SIZE - strlen(KEY_PREFIX), random,
		       sizeof(random));

	scoped_heap char *id = xasprintf("%.*s", KEY_ID_LEN, key);
	if (tenant_check_name(tenant, e) < 0 ||
	    db_exec(e, "INSERT INTO keys VALUES (?, ?, ?, ?, NULL)", "sssI", key_hash(key, hash),
		    id, tenant, now_ms()) < 0)
		return -1;
	return 0;
}

char *key_revoke(const char *id, struct err *e)
{
	char hash[TOKEN_SIZE];
	json_auto_t *row =
		db_row(e,
		       "UPDATE keys SET revoked = coalesce(revoked, ?) WHERE id = ? OR hash = ? "
		       "RETURNING tenant",
		       "Iss", now_ms(), id, key_hash(id, hash));

	if (json_object_size(row))
		return xstrdup(text_at(row, "tenant"));
	if (row)
		(void)fail(e, "there is no key '%.*s'; see 'wick key ls'", KEY_ID_LEN, id);
	return NULL;
}

json_t *keys_list(struct err *e)
{
	return db_rows(e,
		       "SELECT id, tenant, created / 1000 AS created, revoked / 1000 AS "
		       "revoked FROM keys ORDER BY tenant, keys.created",
		       "");
}

bool key_is_operators(const char *key)
{
	const char *own = getenv_or_null("WICK_API_KEY");

	return own && strings_match(key, own);
}

int key_fail_invalid(struct err *e)
{
	return fail_as(e, ERR_UNAUTHENTICATED,
		       "the API key is missing, wrong or revoked; set E2B_API_KEY to one from "
		       "'wick key add'");
}

const char *tag_copy(char tag[TAG_SIZE], const char *digest)
{
	*stpncpy(tag, digest, TAG_SIZE - 1) = '\0';
	return tag;
}

/* Other keys' tags begin their hashes. The operator chooses this key, so its hash might give it
 * away. */
const char *key_operators_tag(char tag[TAG_SIZE])
{
	const char *own = getenv_or_null("WICK_API_KEY");
	char digest[TOKEN_SIZE];

	return own ? tag_copy(tag, master_key_token(digest, "own-key", own)) : NULL;
}

/* Returns the row of the key whose hash begins so, or an empty object. */
static json_t *find_key(const char *hash_start, struct err *e)
{
	json_auto_t *rows = db_committed_rows(
		e, "SELECT tenant, revoked FROM keys WHERE hash BETWEEN ?1 AND ?1 || 'g'", "s",
		hash_start);

	return !rows ? NULL : json_incref(json_array_get(rows, 0)) ?: json_object();
}

char *key_find_tenant(const char *key, char tag[TAG_SIZE], struct err *e)
{
	char hash[TOKEN_SIZE];
	json_auto_t *row = find_key(key_hash(key ?: "", hash), e);
	const bool is_ours = key_is_operators(key);

	if (!row)
		return NULL;
	if (json_object_get(row, "revoked") || (!json_object_size(row) && !is_ours)) {
		key_fail_invalid(e);
		return NULL;
	}
	if (is_ours) {
		key_operators_tag(tag);
		return xstrdup(DEFAULT_TENANT);
	}
	tag_copy(tag, hash);
	return xstrdup(text_at(row, "tenant"));
}

/* $WICK_API_KEY needs no row, but it may be a stored key, which can be revoked. */
int key_is_valid(const char *tag, struct err *e)
{
	const char *own = getenv_or_null("WICK_API_KEY");
	char own_tag[TAG_SIZE], hash[TOKEN_SIZE];
	const bool is_ours = own && strings_match(key_operators_tag(own_tag), tag);
	json_auto_t *row = find_key(is_ours ? key_hash(own, hash) : tag, e);

	if (!row)
		return -1;
	return !json_object_get(row, "revoked") && (is_ours || json_object_size(row));
}

int keys_are_all_valid(const char *tenant, json_int_t from_ms, json_int_t until_ms, struct err *e)
{
	json_auto_t *revoked = db_committed_rows(
		e, "SELECT 1 FROM keys WHERE tenant = ? AND revoked >= ? AND created <= ? LIMIT 1",
		"sII", tenant, from_ms, until_ms);

	return revoked ? json_array_size(revoked) == 0 : -1;
}

static void add_tag(json_t *tags, const char *tenant, const char *tag)
{
	if (!json_object_get(tags, tenant))
		json_object_set_new(tags, tenant, json_array());
	json_array_append_new(json_object_get(tags, tenant), json_string(tag));
}

static json_t *read_tags(struct err *e)
{
	json_auto_t *rows =
		db_committed_rows(e, "SELECT tenant, hash FROM keys WHERE revoked IS NULL", "");
	char tag[TAG_SIZE];
	json_t *row;
	size_t i;

	if (!rows)
		return NULL;

	json_t *tags = json_object();
	json_array_foreach(rows, i, row)
		add_tag(tags, text_at(row, "tenant"), tag_copy(tag, text_at(row, "hash")));
	if (key_operators_tag(tag))
		add_tag(tags, DEFAULT_TENANT, tag);
	return tags;
}

/* Callers without a key cause this, so the table is read only when it has a new row. */
json_t *keys_list_tags(struct err *e)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static json_t *tags, *newest_then;

	scoped_lock(&lock);
	json_auto_t *newest = db_committed_rows(
		e, "SELECT rowid, hash FROM keys ORDER BY rowid DESC LIMIT 1", "");
	if (!newest)
		return NULL;
	if (json_equal(newest, newest_then))
		return json_incref(tags);

	json_t *fresh = read_tags(e);
	if (!fresh)
		return NULL;
	json_decref(tags);
	json_decref(newest_then);
	tags = fresh;
	newest_then = json_incref(newest);
	return json_incref(tags);
}

int quota_get(const char *tenant, struct quota *quota, struct err *e)
{
	json_auto_t *row = db_row(e, "SELECT * FROM quotas WHERE tenant = ?", "s", tenant);

	*quota = (struct quota){ .sandboxes = number_at(row, "sandboxes"),
				 .memory_mib = number_at(row, "memory_mib"),
				 .storage_mib = number_at(row, "storage_mib"),
				 .run_s = number_at(row, "run_s") };
	return row ? 0 : -1;
}

int quota_set(const char *tenant, const struct quota *quota, struct err *e)
{
	if (tenant_check_name(tenant, e) < 0 ||
	    db_exec(e, "REPLACE INTO quotas VALUES (?, ?, ?, ?, ?)", "sIIII", tenant,
		    quota->sandboxes, quota->memory_mib, quota->storage_mib, quota->run_s) < 0)
		return -1;
	return 0;
}

int usage_add(const char *tenant, const struct use *use, struct err *e)
{
	return db_exec(e,
		       "INSERT INTO usage VALUES (?1, date(), ?2, ?3, ?4, ?5) ON CONFLICT DO "
		       "UPDATE SET created = created + ?2, run_ms = run_ms + ?3, "
		       "cpu_ms = cpu_ms + ?4, mib_ms = mib_ms + ?5",
		       "sIIII", tenant, use->created, use->run_ms, use->cpu_ms, use->mib_ms);
}

json_int_t usage_run_ms(const char *tenant, struct err *e)
{
	json_auto_t *row = db_row(e,
				  "SELECT sum(run_ms) AS ms FROM usage WHERE tenant = ? AND "
				  "day >= date('now', 'start of month')",
				  "s", tenant);

	return row ? number_at(row, "ms") : -1;
}

json_t *usage_rows(const char *tenant, struct err *e)
{
	return db_rows(e, "SELECT * FROM usage WHERE ?1 IS NULL OR tenant = ?1", "s", tenant);
}

json_t *usage_add_up(json_t *rows, const char *since_day, struct err *e)
{
	if (!rows)
		return NULL;
	return db_rows(e,
		       "SELECT value->>'tenant' AS tenant, value->>'day' AS day, "
		       "sum(value->>'created') AS sandboxes_created, "
		       "sum(value->>'run_ms') / 1000 AS run_s, "
		       "sum(value->>'cpu_ms') / 1000 AS vcpu_s, "
		       "sum(value->>'mib_ms') / 1000 AS memory_mib_s FROM json_each(?) "
		       "WHERE day >= ? GROUP BY day, tenant ORDER BY day, tenant",
		       "js", rows, since_day ?: "");
}
