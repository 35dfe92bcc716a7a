/* Keys, quotas and usage, as they are stored. A tenant is only a name that these share. */
#pragma once

#include "service/tenants/master_key.h"

#define KEY_SIZE sizeof("e2b_0123456789012345678901234567890123456789")
#define TAG_SIZE sizeof("0123456789abcdef")

must_check int tenant_check_name(const char *tenant, struct err *e);

/* A tag is the start of a digest. Returns @tag. */
const char *tag_copy(char tag[TAG_SIZE], const char *digest);

const char *key_hash(const char *key, char hash[TOKEN_SIZE]);
/* Only its hash is kept. */
must_check int key_add(const char *tenant, char key[KEY_SIZE], struct err *e);
/* Returns the tenant's name. */
char *key_revoke(const char *id, struct err *e);
json_t *keys_list(struct err *e);
/* $WICK_API_KEY is a key too, of the default tenant. */
bool key_is_operators(const char *key);
int key_fail_invalid(struct err *e);
/* Returns the tenant's name, and sets the tag that stands for the key in its tokens. */
char *key_find_tenant(const char *key, char tag[TAG_SIZE], struct err *e);
/* That of $WICK_API_KEY; or NULL. */
const char *key_operators_tag(char tag[TAG_SIZE]);

/* Returns 1 if the key with that tag is there and not revoked, and otherwise 0. */
must_check int key_is_valid(const char *tag, struct err *e);
/* Likewise, for each key that the tenant had at some time in that period. */
must_check int keys_are_all_valid(const char *tenant, json_int_t from_ms, json_int_t until_ms,
				  struct err *e);
/* By tenant, an array of its keys' tags, of which some may be revoked. Shared, and read-only. */
json_t *keys_list_tags(struct err *e);

/* Zero is no limit. */
struct quota {
	json_int_t sandboxes, memory_mib, storage_mib, run_s;
};

must_check int quota_get(const char *tenant, struct quota *quota, struct err *e);
must_check int quota_set(const char *tenant, const struct quota *quota, struct err *e);

struct use {
	json_int_t created, run_ms, cpu_ms, mib_ms;
};

must_check int usage_add(const char *tenant, const struct use *use, struct err *e);
/* In this calendar month, in UTC; or -1. */
json_int_t usage_run_ms(const char *tenant, struct err *e);
/* As they are stored. @tenant may be NULL, for all. */
json_t *usage_rows(const char *tenant, struct err *e);
/* An object for each tenant and day. A NULL @rows is a failure to get them. */
json_t *usage_add_up(json_t *rows, const char *since_day, struct err *e);
