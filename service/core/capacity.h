/* Who holds how much of the host. Whatever takes memory is admitted here first. */
#pragma once

#include "service/util.h"

/* A zeroed one holds nothing. */
struct reservation {
	struct account *account; /* NULL: a pool's */
	uint32_t sandboxes;
	uint32_t promised_mib;	  /* counts for the tenant, also while it hibernates */
	uint32_t awake_mib, cpus; /* count for the host, and as use */
};

enum share_state { SHARE_NONE, SHARE_PAUSED, SHARE_ASLEEP, RESERVED_AWAKE };

void capacity_open(void);

/*
 * Refuses with 429 for a quota and 503 for the host, if it grows. @tenant is NULL for a pool. A
 * tenant may be granted memory that the pools hold, which pools_make_room() then frees.
 */
must_check int share_ask(struct reservation *reservation, const char *tenant,
			 enum share_state state, struct vm_size size, struct err *e);
/* For what is so already. */
void reservation_set(struct reservation *reservation, const char *tenant, enum share_state state,
		     struct vm_size size);
void reservation_drop(struct reservation *reservation);
#define scoped_share scoped(reservation_drop) struct reservation

/* What a request or a build holds while it lasts. A zeroed one is nothing. */
struct budget {
	struct account *account;
	uint64_t memory, storage; /* the latter is what disk_usage_of_tenant() cannot see */
};

/* These refuse with 429 or 503. */
must_check int budget_begin(struct budget *budget, const char *tenant, struct err *e);
/* For the service's own memory that a tenant or a guest makes it take. Only ever raises it. */
must_check int budget_take_memory(struct budget *budget, uint64_t bytes, struct err *e);
void budget_set_storage(struct budget *budget, uint64_t bytes);
void budget_end(struct budget *budget);

/* Whether the tenant has storage and run time left, and the host some disk. */
must_check int capacity_check_spending(const char *tenant, struct err *e);
/* Measures the tenant's storage again, if it has a quota on that. */
void capacity_measure_storage(const char *tenant);
void capacity_count_creation(const char *tenant);
/* Tells the other nodes of a change that its quota counts. If it @listens, it hears theirs anyway.
 */
must_check int capacity_tell_fleet(const char *tenant, bool listens, struct err *e);
/* Stores the use so far, and weighs each tenant. */
void capacity_settle(void);

bool capacity_is_exceeded(void);
uint64_t capacity_used_mib(void);
uint64_t capacity_mib(void);
