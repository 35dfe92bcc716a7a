#include "service/tenants/api_keys.h"

#include <ctype.h>
#include <sodium.h>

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
	if (isalnum((unsigned char)*tenant) && strlen(tenant) <= TENANT_NAME_MAX &&
	    is_alnum_or(tenant, "._-"))
		return 0;
	return fail(e, "'%.200s' cannot name a tenant; use up to %d letters, digits and ._-",
		    tenant, TENANT_NAME_MAX);
}

int key_add(struct database *db, const char *tenant, char key[KEY_SIZE], struct err *e)
{
	uint8_t random[(KEY_SIZE - sizeof(KEY_PREFIX)) / 2];
	char hash[TOKEN_SIZE];

	randombytes_buf(random, sizeof(random));
	sodium_bin2hex(stpcpy(key, KEY_PREFIX), KEY_SIZE - strlen(KEY_PREFIX), random,
		       sizeof(random));

	scoped_heap char *id = xasprintf("%.*s", KEY_ID_LEN, key);
	if (tenant_check_name(tenant, e) < 0 ||
	    db_exec(db, e, "INSERT INTO keys VALUES (?, ?, ?, ?, NULL)", "sssI",
		    key_hash(key, hash), id, tenant, now_ms()) < 0)
		return -1;
	return 0;
}

char *key_revoke(struct database *db, const char *id, struct err *e)
{
	char hash[TOKEN_SIZE];
	json_auto_t *row =
		db_row(db, e,
		       "UPDATE keys SET revoked = coalesce(revoked, ?) WHERE id = ? OR hash = ? "
		       "RETURNING tenant",
		       "Iss", now_ms(), id, key_hash(id, hash));

	if (json_is_null(row))
		return fail_null(e, ERR_OTHER, "there is no key '%.*s'; see 'wick key ls'",
				 KEY_ID_LEN, id);
	return row ? xstrdup(text_at(row, "tenant")) : NULL;
}

json_t *keys_list(struct database *db, struct err *e)
{
	return db_rows(db, e,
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

/* A stored key's tag begins its hash. The hash of a key that a person chose might give it away. */
static const char *key_operators_tag(char tag[TAG_SIZE])
{
	const char *own = getenv_or_null("WICK_API_KEY");
	char digest[TOKEN_SIZE];

	return own ? tag_copy(tag, master_key_token(digest, "own-key", own)) : NULL;
}

static json_t *find_key(struct database *db, const char *hash_prefix, struct err *e)
{
	return db_committed_row(
		db, e, "SELECT tenant, revoked FROM keys WHERE hash BETWEEN ?1 AND ?1 || 'g'", "s",
		hash_prefix);
}

char *key_find_tenant(struct database *db, const char *key, char tag[TAG_SIZE], struct err *e)
{
	char hash[TOKEN_SIZE];
	json_auto_t *row = find_key(db, key_hash(key ?: "", hash), e);
	const bool is_operators = key_is_operators(key);

	if (!row)
		return NULL;
	if (json_object_get(row, "revoked") || (!json_object_size(row) && !is_operators)) {
		key_fail_invalid(e);
		return NULL;
	}
	if (is_operators) {
		key_operators_tag(tag);
		return xstrdup(DEFAULT_TENANT);
	}
	tag_copy(tag, hash);
	return xstrdup(text_at(row, "tenant"));
}

/* $WICK_API_KEY needs no row, but it may be a stored key, which can be revoked. */
int key_is_valid(struct database *db, const char *tag, struct err *e)
{
	const char *own = getenv_or_null("WICK_API_KEY");
	char own_tag[TAG_SIZE], hash[TOKEN_SIZE];
	const bool is_operators = own && strings_match(key_operators_tag(own_tag), tag);
	json_auto_t *row = find_key(db, is_operators ? key_hash(own, hash) : tag, e);

	if (!row)
		return -1;
	return !json_object_get(row, "revoked") && (is_operators || json_object_size(row));
}

json_t *shared_tokens_record(void)
{
	char tag[TAG_SIZE];

	return json_pack("{sI ss*}", "until", now_ms(), "ownKey", key_operators_tag(tag));
}

int shared_tokens_are_valid(struct database *db, const char *tenant, json_int_t started_ms,
			    json_t *record, struct err *e)
{
	const char *operators_tag = text_or_null_at(record, "ownKey");
	json_auto_t *revoked = db_committed_row(
		db, e,
		"SELECT 1 FROM keys WHERE tenant = ? AND revoked >= ? AND created <= ? LIMIT 1",
		"sII", tenant, started_ms, number_at(record, "until"));

	if (!json_is_null(revoked))
		return revoked ? 0 : -1;
	if (!operators_tag || strcmp(tenant, DEFAULT_TENANT) != 0)
		return 1;
	return key_is_valid(db, operators_tag, e);
}

static void add_tag(json_t *tags, const char *tenant, const char *tag)
{
	if (!json_object_get(tags, tenant))
		json_object_set_new(tags, tenant, json_array());
	json_array_append_new(json_object_get(tags, tenant), json_string(tag));
}

static json_t *read_tags(struct database *db, struct err *e)
{
	json_auto_t *rows = db_select(db, DB_COMMITTED, e,
				      "SELECT tenant, hash FROM keys WHERE revoked IS NULL", "");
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

/* Clients without a key can cause this, so the table is read only when it has a new row. */
json_t *keys_list_tags(struct database *db, struct key_tag_cache *cache, struct err *e)
{
	scoped_lock(&cache->lock);
	json_auto_t *newest = db_committed_row(
		db, e, "SELECT rowid, hash FROM keys ORDER BY rowid DESC LIMIT 1", "");

	if (!newest)
		return NULL;
	if (json_equal(newest, cache->newest_key))
		return json_incref(cache->tags);
	json_decref(cache->tags);
	json_decref(cache->newest_key);
	cache->tags = read_tags(db, e);
	cache->newest_key = cache->tags ? json_incref(newest) : NULL;
	return json_incref(cache->tags);
}
