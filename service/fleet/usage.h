/* What a tenant holds and has used on all nodes together. */
#pragma once

#include "service/util.h"

struct holding {
	json_int_t sandboxes, memory_mib, storage_bytes;
	json_int_t run_ms; /* in this month */
};

/*
 * Says what the tenant holds here, and in the same step learns what it holds elsewhere. So of two
 * nodes that grow at once, one sees the other. Calls for one tenant must take turns.
 */
must_check int holding_exchange(const char *tenant, struct holding here, struct holding *elsewhere,
				struct err *e);

must_check int fleet_usage_publish(const char *tenant, struct err *e);
/* Like usage_rows(), from every node that there has been. */
json_t *fleet_usage_rows(const char *tenant, struct err *e);
