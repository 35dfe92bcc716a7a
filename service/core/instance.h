/*
 * An instance is a sandbox that the service manages for a tenant. The database says whether it
 * should run, and the store whether it does. An instance that should run and does not is asleep,
 * and wakes when it is needed.
 *
 * The row is written before the sandbox is kept, and deleted after the sandbox is removed. So a
 * crash can leave a row without a sandbox, and never the reverse.
 */
#pragma once

#include "service/core/capacity.h"

struct sample {
	json_int_t time_ms;
	struct agent_stats stats;
};

struct instance_state {
	bool is_paused, is_awake, is_gone;
	json_int_t started_ms, ends_ms, active_ms, reconciled_ms, sampled_ms;
	unsigned users;
	json_t *secrets; /* stored encrypted: "env", and the "network" as the tenant gave it */
};

struct instance {
	char id[ID_SIZE];
	struct service *service;
	char *tenant;
	char *labels[2];  /* of its commands in the audit trail; ends with NULL */
	json_t *metadata; /* the members of the API's descriptions that never change */
	struct sandbox *sandbox;
	struct vm_size size;
	_Atomic unsigned references;
	_Atomic bool has_stale_secrets; /* so its keeper needs its rules again */

	/* The service's lock guards these. */
	struct list in_service;
	bool is_reconciling, has_shared_thread, is_sampling; /* the housekeeper's */
	struct instance_state state;
	struct buffer samples;

	/* This lock is held through each transition, and guards the rest. */
	pthread_mutex_t lock;
	struct reservation reservation;
	int keeper;		/* from sandbox_watch(); or -1 */
	bool has_rules;		/* the keeper has got the network rules since it started */
	bool was_awake;		/* when its node began to hand it over */
	json_int_t released_ms; /* when the fleet was last known to have its present state; or 0 */
};

/* Borrows the JSON. The caller fills in the sandbox and the reservation. */
struct instance *instance_new(struct service *service, const char *id, const char *tenant,
			      json_t *metadata, json_t *secrets);
void instance_register(struct instance *inst);
void instance_unregister(struct instance *inst);

struct instance *instance_ref(struct instance *inst);
void instance_unref(struct instance **inst);
#define scoped_instance scoped(instance_unref) struct instance

/* Returns a reference. A NULL @tenant stands for any. */
struct instance *instance_find(struct service *service, const char *id, const char *tenant,
			       struct err *e);
int instance_fail_not_found(const char *id, struct err *e);

struct instances {
	struct instance **items;
	size_t count;
};

/* Returns references to all that pass @filter, which runs under the service's lock; or to all. */
typedef bool instance_filter(struct instance *inst, void *context);
struct instances instances_select(struct service *service, instance_filter *filter, void *context);
void instances_unref(struct instances *instances);
#define scoped_instances scoped(instances_unref) struct instances

/* A filter. @name is the tenant, a space and the Idempotency-Key that created the instance. */
bool instance_has_idempotency_key(struct instance *inst, void *name);

/* Records activity, which puts off hibernation. */
void instance_touch(struct instance *inst, int more_users);
/* Returns a copy. */
struct instance_state instance_state(struct instance *inst);
void instance_state_free(struct instance_state *state);
#define scoped_instance_state scoped(instance_state_free) struct instance_state
