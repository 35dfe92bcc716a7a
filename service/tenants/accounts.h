/* What each tenant holds at this moment, and its fair share of open requests and their memory. */
#pragma once

#include "service/tenants/quotas.h"

/* What counts against a quota. The run time is this month's. */
struct quota_usage {
	json_int_t sandboxes, memory_mib, storage_bytes, run_ms;
};

struct account {
	struct account *next;
	char *tenant;

	/* The accounts' lock guards these. */
	uint64_t requests, request_memory, pending_storage; /* the sums of its budgets */
	int64_t sandboxes, promised_mib, awake, awake_mib, cpus, storage_bytes;
	struct metered_usage unstored;
	uint64_t metered_until_ms;
	struct quota_usage elsewhere; /* on the other nodes of a fleet */

	/* A fleet uses these to publish the tenant's usage. */
	pthread_mutex_t exchange_lock;
	struct quota_usage published;
	uint64_t idle_published_at, days_published_at;
	bool has_unpublished_days;
};

struct accounts {
	pthread_mutex_t lock;
	struct account *_Atomic first; /* the list only grows, so walking it needs no lock */
	uint64_t connections_max, requests, request_memory;
};

/* Creates the account if it is new. */
struct account *account_of(struct accounts *accounts, const char *tenant);

/* What one request or build holds while it lasts. A zeroed budget holds nothing. */
struct budget {
	struct accounts *accounts;
	struct account *account;
	uint64_t memory, storage; /* the latter is not yet among the tenant's files */
};

must_check int budget_begin(struct budget *budget, struct accounts *accounts, const char *tenant,
			    struct err *e);
/* Raises the budget's part of the service's own memory to @bytes, and never lowers it. */
must_check int budget_take_memory(struct budget *budget, uint64_t bytes, struct err *e);
void budget_set_storage(struct budget *budget, uint64_t bytes);
void budget_end(struct budget *budget);
