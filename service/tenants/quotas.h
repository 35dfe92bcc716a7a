/* Tenants' quotas and daily usage, as they are stored. */
#pragma once

#include "service/tenants/api_keys.h"

/* Zero is no limit. */
struct quota {
	json_int_t sandboxes, memory_mib, storage_mib, run_s;
};

must_check int quota_get(struct database *db, const char *tenant, struct quota *quota,
			 struct err *e);
must_check int quota_set(struct database *db, const char *tenant, const struct quota *quota,
			 struct err *e);

static inline bool quota_is_set(const struct quota *quota)
{
	return quota->sandboxes || quota->memory_mib || quota->storage_mib || quota->run_s;
}

struct metered_usage {
	json_int_t created, run_ms, cpu_ms, mib_ms;
};

must_check int usage_add(struct database *db, const char *tenant, struct metered_usage use,
			 struct err *e);
/* Returns the run time in this calendar month, in UTC; or -1. */
json_int_t usage_run_ms(struct database *db, const char *tenant, struct err *e);
/* A NULL @tenant stands for all. */
json_t *usage_rows(struct database *db, const char *tenant, struct err *e);
/* Sums @rows for each tenant and day. Passes on a NULL @rows, the failure to get them. */
json_t *usage_add_up(struct database *db, json_t *rows, const char *since_day, struct err *e);
