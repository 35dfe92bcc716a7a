#include "service/fleet/migration.h"

#include "service/core/lifecycle.h"
#include "service/core/recovery.h"
#include "service/core/transitions.h"
#include "service/fleet/idempotency.h"
#include "service/fleet/node_record.h"
#include "service/fleet/nomad.h"
#include "service/fleet/peer.h"
#include "service/fleet/placement.h"
#include "service/parallel.h"

#define MOVES_AT_ONCE 8
#define TAKERS_MAX 3
#define USE_POLL_MS 100
#define OUTAGE_TIMEOUT_NS (1200 * NS_PER_S) /* within the node job's kill_timeout */
#define OUTAGE_POLL_MS 2000

int migration_check_open(struct node *node, struct err *e)
{
	if (node->is_closed)
		return fail_as(e, ERR_UNAVAILABLE, "node '%s' is stopping; try again", node->name);
	return 0;
}

static int lock_adoption(const char *id, struct err *e)
{
	scoped_heap char *job = xasprintf("adopt %s", id);

	return store_lock(job, e);
}

static struct instance *fetch_and_store(struct node *node, const char *id, struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	if (migration_check_open(node, e) < 0 || staging_begin(&staging, e) < 0)
		return NULL;

	json_auto_t *row = ownership_take(node, id, staging.dir, e);
	if (!row)
		return NULL;

	scoped_instance *inst = recovery_read_row(node->service, row, e);
	if (!inst)
		return NULL;
	if (!json_object_get(inst->metadata, SHARED_TOKENS))
		json_object_set_new(inst->metadata, SHARED_TOKENS, shared_tokens_record());
	if (db_exec(node->service->db, e, "REPLACE INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?)",
		    "ssIIIjs", id, inst->tenant, number_at(row, "is_paused"),
		    inst->state.started_ms, inst->state.ends_ms, inst->metadata,
		    text_at(row, "sealed")) < 0 ||
	    sandbox_import(&staging, id, e) < 0)
		return NULL;

	scoped_lock(&inst->lock);
	inst->released_ms = now_ms();
	if (recovery_attach(inst, e) < 0)
		return NULL;
	transition_log(inst, "adopt", NULL);
	return instance_ref(inst);
}

struct instance *migration_adopt(struct node *node, const char *id, struct err *e)
{
	scoped_fd lock = lock_adoption(id, e);

	if (lock < 0)
		return NULL;

	/* The local copy may be from before another node had the sandbox. */
	scoped_instance *local = instance_find(node->service, id, NULL, e);
	if (local && lifecycle_check_owner(local, e) == 0)
		return instance_ref(local);
	if (e->code != ERR_NOT_FOUND)
		return NULL;

	json_auto_t *record = document_get(OWNERSHIP_RECORDS, id, e);
	const char *tenant = text_or_null_at(json_object_get(record, "row"), "tenant");
	struct instance *adopted = NULL;
	if (record && (!tenant || replica_sync(&node->replicas, tenant, true, e) == 0))
		adopted = fetch_and_store(node, id, e);
	if (!adopted)
		err_prefix(e, "move sandbox %s to node '%s'", id, node->name);
	else if (idempotency_adopt(node, adopted, e) < 0)
		log_failure("adopt", id, e);
	return adopted;
}

/* If no node can wake a sandbox that was awake, the last that took it keeps it asleep. */
static int find_taker(const char *id, bool was_awake, struct err *e)
{
	scoped_heap char *path = xasprintf(TAKE_PATH("%s") "%s", id, was_awake ? "?wake=1" : "");
	json_auto_t *peers = placement_choose("", NULL, e);
	json_t *taker = NULL;

	for (size_t i = 0; i < min_u64(json_array_size(peers), TAKERS_MAX); i++) {
		json_auto_t *taken = peer_request(json_array_get(peers, i), "POST", path,
						  TAKE_TIMEOUT_NS, e);

		if (!taken)
			continue;
		if (taker)
			peer_notify_moved(taker, id);
		taker = json_array_get(peers, i);
		if (!was_awake || flag_at(taken, "is_awake", false))
			break;
	}
	return taker ? 0 : wrap(e, "it stays in the bucket");
}

/* Does nothing to a sandbox that is in use, unless the call @interrupts. */
static int hand_over(struct node *node, struct instance *inst, bool interrupts, struct err *e)
{
	scoped_lock(&inst->lock);
	if (transition_refresh(inst, e) < 0)
		return -1;

	scoped_instance_state state = instance_state(inst);
	if (state.users && !interrupts)
		return 0;
	inst->was_awake |= inst->keeper >= 0;
	if (transition_sleep(inst, e) < 0 || ownership_release(node, inst, e) < 0 ||
	    find_taker(inst->id, inst->was_awake, e) < 0)
		return -1;
	return transition_discard(inst, REASON_MOVED, e);
}

/* Whether losing this node would lose nothing of the sandbox. */
static bool is_safe(struct instance *inst)
{
	scoped_lock(&inst->lock);
	return inst->state.is_gone || inst->released_ms;
}

struct evacuation {
	struct node *node;
	int signal_fd;
	uint64_t deadline;
	struct instances batch;
	bool wants_awake;
};

static bool is_cut_short(const struct evacuation *evacuation, int wait_ms)
{
	return poll(&(struct pollfd){ evacuation->signal_fd, POLLIN }, 1, wait_ms) != 0;
}

static int evacuate_one(void *context, size_t index, struct err *e)
{
	struct evacuation *evacuation = context;
	struct instance *inst = evacuation->batch.items[index];

	if (is_cut_short(evacuation, 0) ||
	    hand_over(evacuation->node, inst, monotonic_ns() >= evacuation->deadline, e) == 0)
		return 0;
	if (e->code != ERR_NOT_FOUND)
		log_failure("leave", inst->id, e);
	if (!is_safe(inst) && e->code == ERR_UNAVAILABLE &&
	    monotonic_ns() < evacuation->deadline + OUTAGE_TIMEOUT_NS) {
		is_cut_short(evacuation, OUTAGE_POLL_MS);
		return 0;
	}

	scoped_lock(&inst->service->lock);
	return json_object_set(evacuation->node->stranded, inst->id, json_null());
}

static bool is_in_batch(struct instance *inst, void *context)
{
	const struct evacuation *evacuation = context;

	return inst->state.is_awake == evacuation->wants_awake &&
	       !json_object_get(evacuation->node->stranded, inst->id);
}

/* Returns whether the batch had any sandbox. */
static bool evacuate_batch(struct evacuation *evacuation, bool wants_awake)
{
	struct err ignored;

	evacuation->wants_awake = wants_awake;

	scoped_instances batch = evacuation->batch = instances_select(evacuation->node->service,
								      is_in_batch, evacuation);
	(void)!parallel_for(batch.count, MOVES_AT_ONCE, evacuate_one, evacuation, &ignored);
	return batch.count;
}

/* Running sandboxes go first, since the bucket has the others already. */
bool migration_evacuate(struct node *node, int signal_fd, uint64_t deadline)
{
	struct evacuation evacuation = { .node = node,
					 .signal_fd = signal_fd,
					 .deadline = deadline };
	bool are_safe = true;
	struct err e;

	node->is_closed = true;
	if (!node->stranded && membership_start(node->tag, &e) < 0)
		log_failure("leave", NULL, &e);
	node->stranded = node->stranded ?: json_object();
	membership_await();
	while ((evacuate_batch(&evacuation, true) || evacuate_batch(&evacuation, false)) &&
	       !is_cut_short(&evacuation, USE_POLL_MS))
		continue;

	scoped_instances left = instances_select(node->service, NULL, NULL);
	for (size_t i = 0; i < left.count; i++)
		are_safe &= is_safe(left.items[i]);
	return are_safe;
}

struct rescue {
	struct node *node;
	json_t *addresses; /* of the listed nodes */
	const char *tag;   /* of the lost node */
	json_t *ids;	   /* in its index */
};

static bool is_our_share(const struct rescue *rescue, const char *id)
{
	const double ours = rendezvous_score(id, rescue->node->address);
	const char *address;
	json_t *unused;

	json_object_foreach(rescue->addresses, address, unused) {
		if (rendezvous_score(id, address) > ours)
			return false;
	}
	return true;
}

/* A record that is not released stays, since its node may come back with the sandbox's disk. */
static int rescue_one(void *context, size_t index, struct err *e)
{
	const struct rescue *rescue = context;
	const char *id = text_in(rescue->ids, index);

	if (!id_is_valid(id) || !is_our_share(rescue, id))
		return 0;

	json_auto_t *record = document_get(OWNERSHIP_RECORDS, id, e);
	if (!record)
		return -1;
	if (!flag_at(record, IS_RELEASED, false) ||
	    strcmp(text_at(record, "node"), rescue->tag) != 0)
		return owner_index_remove(rescue->tag, id, e);

	scoped_instance *inst = migration_adopt(rescue->node, id, e);
	if (inst)
		return 0;
	log_failure("adopt", id, e);
	/* Fetching a damaged sandbox again would not help. A request for it still tries. */
	return e->code == ERR_CORRUPT ? owner_index_remove(rescue->tag, id, e) : 0;
}

static int rescue_if_lost(struct node *node, const char *tag, json_t *addresses, struct err *e)
{
	json_auto_t *record = document_get(NODE_RECORDS, tag, e);

	if (!record)
		return -1;

	json_auto_t *peer = node_record_reach(record, tag, e);
	if (peer)
		return json_object_set_new(node->tags_at, text_at(peer, "address"),
					   json_string(tag));
	if (e->code != ERR_NOT_FOUND)
		return 0;

	json_auto_t *ids = owner_index_list(tag, e);
	struct rescue rescue = { .node = node, .addresses = addresses, .tag = tag, .ids = ids };
	if (!ids || parallel_for(json_array_size(ids), MOVES_AT_ONCE, rescue_one, &rescue, e) < 0)
		return -1;
	return json_array_size(ids) ? 0 : json_object_set(node->empty_nodes, tag, json_null());
}

/* Returns the set of tags that are known to be at @addresses. */
static json_t *find_listed_tags(struct node *node, json_t *addresses)
{
	json_t *listed = json_object(), *tag;
	const char *address;
	void *next;

	json_object_set_new(node->tags_at, node->address, json_string(node->tag));
	json_object_foreach_safe(node->tags_at, next, address, tag) {
		if (json_object_get(addresses, address))
			json_object_set(listed, json_string_value(tag), json_null());
		else
			json_object_del(node->tags_at, address);
	}
	/* An address where no node has answered yet may be that of a lost node which is back. */
	if (json_object_size(node->tags_at) < json_object_size(addresses))
		json_object_clear(node->empty_nodes);
	return listed;
}

int migration_rescue(struct node *node, struct err *e)
{
	json_auto_t *addresses = nomad_addresses(e);

	if (!json_object_get(addresses, node->address))
		return 0;

	json_auto_t *tags = bucket_list(NODE_RECORDS, e),
		    *listed = find_listed_tags(node, addresses);
	for (size_t i = 0; i < json_array_size(tags); i++) {
		const char *tag = text_in(tags, i);

		if (!json_object_get(listed, tag) && !json_object_get(node->empty_nodes, tag) &&
		    rescue_if_lost(node, tag, addresses, e) < 0)
			return -1;
	}
	return tags ? 0 : -1;
}

static bool is_unindexed(struct instance *inst, void *index)
{
	return !inst->state.is_awake && !json_object_get(index, inst->id);
}

/* A taker removes the sandbox from our index, so this finds what was taken during a partition. */
int migration_drop_taken(struct node *node, struct err *e)
{
	json_auto_t *ids = owner_index_list(node->tag, e), *index = json_object();

	if (!ids)
		return -1;
	for (size_t i = 0; i < json_array_size(ids); i++)
		json_object_set(index, text_in(ids, i), json_null());

	scoped_instances unindexed = instances_select(node->service, is_unindexed, index);
	for (size_t i = 0; i < unindexed.count; i++) {
		if (lifecycle_check_owner(unindexed.items[i], e) < 0 && e->code != ERR_NOT_FOUND)
			return -1;
	}
	return 0;
}

/* Returns 1 if the sandbox is to be adopted. */
static int resolve_index_entry(struct node *node, const char *id, struct err *e)
{
	scoped_fd lock = lock_adoption(id, e);

	if (lock < 0)
		return -1;

	scoped_sandbox *stored = sandbox_open(id, e);
	if (stored || e->code != ERR_NOT_FOUND)
		return 0;

	json_auto_t *record = document_get(OWNERSHIP_RECORDS, id, e);
	if (!record)
		return -1;
	if (strcmp(text_at(record, "node"), node->tag) != 0)
		return owner_index_remove(node->tag, id, e);
	return flag_at(record, IS_RELEASED, false) ? 1 : ownership_destroy(node, id, e);
}

int migration_clean_up(struct node *node, struct err *e)
{
	json_auto_t *ids = owner_index_list(node->tag, e);

	json_object_clear(node->empty_nodes);
	for (size_t i = 0; i < json_array_size(ids); i++) {
		const char *id = text_in(ids, i);
		const int result = id_is_valid(id) ? resolve_index_entry(node, id, e) : 0;
		scoped_instance *inst = result > 0 ? migration_adopt(node, id, e) : NULL;

		if (result && !inst)
			log_failure("adopt", id, e);
	}
	return ids ? 0 : -1;
}
