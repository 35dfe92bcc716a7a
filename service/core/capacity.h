/* Admits sandboxes against the host's memory and their tenants' quotas, and meters their usage. */
#pragma once

#include "service/core/service.h"

/* What one sandbox holds. A zeroed reservation holds nothing. */
struct reservation {
	struct service *service;
	struct account *account; /* NULL for a warm sandbox */
	uint32_t sandboxes;
	uint32_t promised_mib;	  /* counts for the tenant, also while the sandbox hibernates */
	uint32_t awake_mib, cpus; /* count for the host, and as usage */
};

enum reservation_level { RESERVED_PAUSED, RESERVED_ASLEEP, RESERVED_AWAKE };

/*
 * Asks to run a guest of @size. @tenant is NULL for a warm sandbox. A tenant may be granted memory
 * that warm sandboxes hold, which pools_reserve() then frees.
 */
must_check int reservation_request(struct service *service, struct reservation *reservation,
				   const char *tenant, struct vm_size size, struct err *e);
/* Records what a sandbox holds already, without a check. */
void reservation_set(struct service *service, struct reservation *reservation, const char *tenant,
		     enum reservation_level level, struct vm_size size);
void reservation_replace(struct reservation *reservation, struct reservation with);
void reservation_drop(struct reservation *reservation);

struct reservation_change {
	struct reservation *target, held, wanted;
	struct quota quota;
};

/* Leaves the target with what is wanted if that fits, and otherwise with what was held. */
must_check int reservation_try(const struct reservation_change *change, struct err *e);

/* Fails unless the tenant has storage and run time left, and the host has some disk space. */
must_check int capacity_check_spending(struct service *service, const char *tenant, struct err *e);
void capacity_measure_storage(struct service *service, const char *tenant);
/* Measures only if the tenant has a storage quota. */
void capacity_update_storage(struct service *service, const char *tenant);
/* Stores the usage so far, measures each tenant's storage, and tells any fleet. */
void capacity_flush(struct service *service);
int64_t capacity_used_mib(struct service *service);
/* The operator's limit, or else what the runs of `wick run` leave of the store's budget. */
int64_t capacity_limit_mib(const struct service *service);
