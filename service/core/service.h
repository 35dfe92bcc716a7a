/* The state of one service, and the hooks through which a fleet extends it. */
#pragma once

#include "base/list.h"
#include "sandbox/template.h"
#include "service/tenants/accounts.h"

#define NODE_TAG_LEN 6

struct instance;
struct reservation_change;

/* The lists end with NULL. */
struct service_settings {
	char *const *pools;	/* TEMPLATE=COUNT or TENANT/NAME[:TAG]=COUNT */
	char *const *templates; /* of the store, which every tenant may use */
	char *const *images;	/* patterns of the images that builds may start from */
	struct vm_size size;	/* of the built-in templates */
	struct sandbox_limits limits;
	struct network_spec network;
	uint32_t idle_s, memory_mib;
};

/* A lone service leaves all of these zero. */
struct fleet_hooks {
	struct node *node; /* opaque; every hook's first argument */
	const char *node_name;
	bool shares_builds; /* so the store has only copies of the tenants' builds */

	/* Fails once the node takes no more sandboxes. */
	int (*check_open)(struct node *node, struct err *e);
	/*
	 * These run under the instance's lock. If another node has taken the sandbox, they discard
	 * the instance and fail with ERR_NOT_FOUND. release() lets other nodes take a sandbox that
	 * sleeps, and confirm() repeats an earlier release. withdraw() undoes the release, and
	 * returns 1 if the fleet has a record of the sandbox, which destroy() removes.
	 */
	int (*release)(struct node *node, struct instance *inst, struct err *e);
	int (*confirm)(struct node *node, struct instance *inst, struct err *e);
	int (*withdraw)(struct node *node, struct instance *inst, struct err *e);
	int (*destroy)(struct node *node, const char *id, struct err *e);

	/* These replicate a tenant's keys, quota, secrets and builds. */
	int (*pull_tenant)(struct node *node, const char *tenant, struct err *e);
	int (*push_tenant)(struct node *node, const char *tenant, struct err *e);
	/* Takes the place of the local check of a quota. */
	int (*reserve)(struct node *node, const struct reservation_change *change, struct err *e);
	int (*sync_account)(struct node *node, struct account *account, struct err *e);
	json_t *(*usage_rows)(struct node *node, const char *tenant, struct err *e);

	int (*upload_build)(struct node *node, const char *id, struct sandbox *snapshot,
			    struct err *e);
	/* These two do nothing if the fleet lacks the snapshot or the template. */
	int (*fetch_build)(struct node *node, const char *snapshot_id, struct err *e);
	int (*fetch_template)(struct node *node, const char *name, struct err *e);
};

/* Gives zero for a lone service. */
#define call_hook(service, hook, ...) \
	((service)->fleet.hook ? (service)->fleet.hook((service)->fleet.node, __VA_ARGS__) : 0)

struct service {
	struct service_settings settings;
	json_t *network_policy; /* what the operator allows, as a sandbox's "network" */
	struct database *db;
	struct key_tag_cache key_tags;
	struct fleet_hooks fleet;
	char id_prefix[NODE_TAG_LEN + 1]; /* of new sandboxes */
	_Atomic bool is_draining;

	struct accounts accounts; /* whose lock guards the host's figures too */
	struct {
		int account; /* from admission_open() */
		int64_t max_mib, mib, sandboxes;
		int64_t pools_mib, pools_sandboxes; /* the warm sandboxes' part of those */
	} host;

	struct pools {
		pthread_mutex_t lock;
		pthread_cond_t changed;
		struct list all;  /* fixed once the service runs */
		unsigned filling; /* sandboxes that have a reservation, and are not warm yet */
	} pools;

	pthread_mutex_t flush_lock, collect_lock;
	pthread_mutex_t lock; /* guards the rest, and each instance's state */
	struct list instances;
	void *instances_by_id;	 /* for tsearch() */
	unsigned shared_threads; /* the housekeeper's */
	json_t *event_counts;
	json_t *pending_creates; /* by tenant and Idempotency-Key */
};

/* A service lasts as long as its process. The caller gives it a database. */
struct service *service_new(const struct service_settings *settings, struct err *e);
void service_count_event(struct service *service, const char *event);
/* For a new sandbox or snapshot. Returns @id. */
const char *service_make_id(const struct service *service, char id[ID_SIZE]);
