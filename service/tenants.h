/* Keys, quotas and usage, as they are stored. A tenant is only a name that these share. */
#pragma once

#include "service/common.h"

#define KEY_SIZE sizeof("e2b_0123456789012345678901234567890123456789")

/* Only its hash is kept. */
must_check int key_add(const char *tenant, char key[KEY_SIZE], struct err *e);
must_check int key_revoke(const char *id, struct err *e);
json_t *keys_list(struct err *e);
/* Returns the tenant's name. $WICK_API_KEY is a key too, of the default tenant. */
char *key_find_tenant(const char *key, struct err *e);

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
/* An object for each tenant and day. Either may be NULL. */
json_t *usage_list(const char *tenant, const char *since_day, struct err *e);
