/*
 * A tenant's sandbox. The database says whether it should run, and the store whether it does: one
 * that should and does not is asleep, and wakes when it is needed.
 *
 * It is in the database before it is kept, and removed from the store before it leaves the
 * database. So after a crash there can be a row without a sandbox, and never the reverse.
 */
#pragma once

#include "base/list.h"
#include "service/core/capacity.h"

#define SAMPLES_MAX 360

struct sample {
	json_int_t time_ms;
	struct agent_stats stats;
};

/* What may change. A copy holds references, which instance_state_free() drops. */
struct instance_state {
	bool is_paused, is_awake, is_gone;
	json_int_t started_ms, ends_ms, active_ms, tended_ms, sampled_ms;
	unsigned users;
	json_t *secrets; /* "env", and the "network" as the tenant gave it */
};

struct instance {
	char id[ID_SIZE];
	char *tenant, *label; /* the latter for the audit trail */
	json_t *metadata;     /* the members of the API's descriptions that never change */
	struct vm_size size;

	_Atomic bool has_stale_secrets; /* so its keeper needs its rules again */

	/* These are guarded by instances_lock. */
	struct list in_all;
	unsigned references;
	bool is_tended, has_shared_thread, is_sampled; /* by the housekeeper */
	struct instance_state state;
	struct buffer samples;

	/* Held through each change of state, and guards the rest. */
	pthread_mutex_t lock;
	struct sandbox sandbox;
	struct reservation reservation;
	int keeper;	       /* a connection that ends with it; or -1 */
	bool has_rules;	       /* its keeper has had them since it started */
	bool was_awake;	       /* when its node began to hand it over */
	json_int_t offered_ms; /* when its ownership record was last known to offer it as it is; or
				  0 */
};

extern pthread_mutex_t instances_lock;

/* Borrows the JSON. Its sandbox and share are yet to be filled in. */
struct instance *instance_new(const char *id, const char *tenant, json_t *metadata,
			      json_t *secrets);
void instance_register(struct instance *inst);
void instance_unregister(struct instance *inst);

/* These return references. @tenant may be NULL, for any. Fails with 404. */
struct instance *instance_find(const char *id, const char *tenant, struct err *e);
/* Pointers to those for which @wants, called under instances_lock, says yes; or all. */
struct buffer instances_select(bool (*wants)(struct instance *inst, void *context), void *context);
void instances_unref(struct buffer *instances);
#define scoped_instances scoped(instances_unref) struct buffer
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_instance(at, instances)                                                         \
	for (struct instance **at = (struct instance **)(instances).bytes;                       \
	     (instances).len && at != (struct instance **)((instances).bytes + (instances).len); \
	     at++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct instance *instance_ref(struct instance *inst);
void instance_unref(struct instance **inst);
#define scoped_instance scoped(instance_unref) struct instance

struct instance_state instance_state(struct instance *inst);
void instance_state_free(struct instance_state *view);
#define scoped_instance_state scoped(instance_state_free) struct instance_state
