/* API keys, which are stored only as hashes. A tenant is the name that its keys share. */
#pragma once

#include "service/tenants/master_key.h"

#define DEFAULT_TENANT "default"
#define KEY_SIZE sizeof("e2b_0123456789012345678901234567890123456789")
#define TAG_SIZE sizeof("0123456789abcdef")

must_check int tenant_check_name(const char *tenant, struct err *e);
/* A tag is the start of a digest. In a token, it stands for a key or a tenant. Returns @tag. */
const char *tag_copy(char tag[TAG_SIZE], const char *digest);

const char *key_hash(const char *key, char hash[TOKEN_SIZE]);
must_check int key_add(struct database *db, const char *tenant, char key[KEY_SIZE], struct err *e);
/* Returns the name of the key's tenant. */
char *key_revoke(struct database *db, const char *id, struct err *e);
json_t *keys_list(struct database *db, struct err *e);
/* Whether @key is $WICK_API_KEY, which belongs to the default tenant. */
bool key_is_operators(const char *key);
int key_fail_invalid(struct err *e);

/* Requests cause these lookups, so they read only what is committed and never wait for a sync. */

/* Returns the tenant's name, and gives the key's tag. */
char *key_find_tenant(struct database *db, const char *key, char tag[TAG_SIZE], struct err *e);
/* Returns 1 if the key with that tag exists and is not revoked, and otherwise 0. */
must_check int key_is_valid(struct database *db, const char *tag, struct err *e);

struct key_tag_cache {
	pthread_mutex_t lock;
	json_t *tags, *newest_key;
};

/* Returns a read-only object with an array of key tags for each tenant. Some may be revoked. */
json_t *keys_list_tags(struct database *db, struct key_tag_cache *cache, struct err *e);

/*
 * Release 0.1.0 gave all keys the same tokens. A sandbox from then keeps these shared tokens until
 * a key that could have got them is revoked. In its metadata, this member is a record of which keys
 * those are. The member is false for any other sandbox.
 */
#define SHARED_TOKENS "sharedTokens"
/* The record for a sandbox that lacks the member, and so has only just come from 0.1.0. */
json_t *shared_tokens_record(void);
/* Returns 1 or 0. */
must_check int shared_tokens_are_valid(struct database *db, const char *tenant,
				       json_int_t started_ms, json_t *record, struct err *e);
