#include "service/fleet/migration.h"

#include "sandbox/store/store.h"
#include "service/core/recovery.h"
#include "service/core/transitions.h"
#include "service/fleet/idempotency.h"
#include "service/fleet/membership.h"
#include "service/fleet/node_record.h"
#include "service/fleet/nomad.h"
#include "service/fleet/ownership.h"
#include "service/fleet/peer.h"
#include "service/fleet/replication.h"
#include "service/parallel.h"

#define MOVERS 8
#define TAKERS_MAX 3
#define USE_POLL_MS 100
#define OUTAGE_TIMEOUT_NS (1200 * NS_PER_S) /* within the node job's kill_timeout */
#define OUTAGE_POLL_MS 2000

static int await_turn(const char *id, struct err *e)
{
	scoped_heap char *job = xasprintf("adopt %s", id);

	return store_lock(job, e);
}

struct instance *migration_adopt(const char *id, struct err *e)
{
	scoped_fd lock = await_turn(id, e);
	scoped_instance *inst = lock < 0 ? NULL : instance_find(id, NULL, e);

	/* Ours may be a copy from before another node had it. */
	if (inst && lifecycle_check_owner(inst, e) == 0)
		return instance_ref(inst);
	if (e->code != ERR_NOT_FOUND)
		return NULL;

	json_auto_t *deed = ownership_read(id, e);
	const char *tenant = text_or_null_at(json_object_get(deed, "row"), "tenant");
	struct instance *adopted = !deed || (tenant && replica_pull(tenant, e) < 0) ?
					   NULL :
					   custody_adopt(id, e);
	if (!adopted)
		(void)wrap(e, "move sandbox %s to node '%s'", id, settings.node);
	else if (idempotency_adopt(adopted, e) < 0)
		log_failure("adopt", id, e);
	return adopted;
}

/* If none can wake one that was awake, the last that took it keeps it asleep. */
static int find_taker(const char *id, bool was_awake, struct err *e)
{
	scoped_heap char *path = xasprintf("/deeds/%s/take%s", id, was_awake ? "?wake=1" : "");
	json_auto_t *nodes = membership_choose("", NULL, e);
	json_t *taker = NULL;

	for (size_t i = 0; i < min_u64(json_array_size(nodes), TAKERS_MAX); i++) {
		json_auto_t *taken = peer_request(json_array_get(nodes, i), "POST", path,
						  TAKE_TIMEOUT_NS, e);

		if (!taken)
			continue;
		if (taker)
			peer_notify_moved(taker, id);
		taker = json_array_get(nodes, i);
		if (!was_awake || flag_at(taken, "is_awake", false))
			break;
	}
	return taker ? 0 : wrap(e, "it stays in the bucket");
}

struct evacuation {
	struct pollfd signal;
	uint64_t deadline;
	json_t *failed; /* their ids; guarded by instances_lock */
	struct buffer instances;
	bool wants_awake;
};

static bool is_cut_short(const struct evacuation *evacuation, int wait_ms)
{
	struct pollfd signal = evacuation->signal;

	return poll(&signal, 1, wait_ms) != 0;
}

static int evacuate_one(void *context, size_t index, struct err *e)
{
	struct evacuation *evacuation = context;
	struct instance *inst = ((struct instance **)evacuation->instances.bytes)[index];

	if (is_cut_short(evacuation, 0) ||
	    custody_hand_over(inst, monotonic_ns() >= evacuation->deadline, find_taker, e) >= 0)
		return 0;
	if (e->code != ERR_NOT_FOUND)
		log_failure("leave", inst->id, e);

	if (!custody_is_safe(inst) && e->code == ERR_UNAVAILABLE &&
	    monotonic_ns() < evacuation->deadline + OUTAGE_TIMEOUT_NS) {
		is_cut_short(evacuation, OUTAGE_POLL_MS);
		return 0;
	}

	scoped_lock(&instances_lock);
	return json_object_set(evacuation->failed, inst->id, json_null());
}

static bool is_left(struct instance *inst, void *context)
{
	const struct evacuation *evacuation = context;

	return inst->state.is_awake == evacuation->wants_awake &&
	       !json_object_get(evacuation->failed, inst->id);
}

/* Returns whether there was any. */
static bool evacuate_all(struct evacuation *evacuation, bool wants_awake)
{
	struct err ignored;

	evacuation->wants_awake = wants_awake;

	scoped_instances instances = evacuation->instances = instances_select(is_left, evacuation);
	(void)!parallel_for(instances.len / sizeof(struct instance *), MOVERS, evacuate_one,
			    evacuation, &ignored);
	return instances.len;
}

/* Those that run go first, since the bucket has the others already. */
bool migration_evacuate(int signal_fd, uint64_t deadline)
{
	static json_t *failed;
	bool are_safe = true;
	struct err e;

	steps_close();
	if (!failed && membership_start(&e) < 0)
		log_failure("leave", NULL, &e);
	failed = failed ?: json_object();
	membership_await();

	struct evacuation evacuation = { .signal = { signal_fd, POLLIN },
					 .deadline = deadline,
					 .failed = failed };
	while ((evacuate_all(&evacuation, true) || evacuate_all(&evacuation, false)) &&
	       !is_cut_short(&evacuation, USE_POLL_MS))
		continue;

	scoped_instances left = instances_select(NULL, NULL);
	for_each_instance(at, left)
		are_safe &= custody_is_safe(*at);
	return are_safe;
}

static bool is_our_part(const char *id, json_t *addresses)
{
	const double ours = rendezvous_score(id, settings.address);
	const char *address;
	json_t *unused;

	json_object_foreach(addresses, address, unused) {
		if (rendezvous_score(id, address) > ours)
			return false;
	}
	return true;
}

struct rescue {
	const char *tag;
	json_t *ids, *addresses;
};

/* An ownership record that is not on offer stays, since its node may come back with the sandbox's
 * disk. */
static int rescue_one(void *context, size_t index, struct err *e)
{
	const struct rescue *rescue = context;
	const char *id = text_in(rescue->ids, index);

	if (!id_is_valid(id) || !is_our_part(id, rescue->addresses))
		return 0;

	json_auto_t *deed = ownership_read(id, e);
	if (!deed)
		return -1;
	if (!flag_at(deed, "is_offered", false) || strcmp(text_at(deed, "node"), rescue->tag) != 0)
		return deed_unmark(rescue->tag, id, e);

	scoped_instance *inst = migration_adopt(id, e);
	if (inst)
		return 0;
	log_failure("adopt", id, e);
	/* Fetching it again and again mends nothing. A call for it still tries. */
	return e->code == ERR_CORRUPT ? deed_unmark(rescue->tag, id, e) : 0;
}

/* Returns 1 if the node has nothing left. */
static int rescue_from(const char *tag, json_t *addresses, struct err *e)
{
	json_auto_t *ids = deed_list_marks(tag, e);
	struct rescue rescue = { .tag = tag, .ids = ids, .addresses = addresses };

	if (!ids || parallel_for(json_array_size(ids), MOVERS, rescue_one, &rescue, e) < 0)
		return -1;
	return !json_array_size(ids);
}

/* So that a fleet at rest costs one request a round. Only the rescuing thread has these. */
static json_t *tags_at;	  /* by address, the node that has last answered there */
static json_t *done_with; /* the tags of lost nodes that have nothing left */

static int look_at(const char *tag, json_t *addresses, struct err *e)
{
	json_auto_t *card = card_read(tag, e), *node = card ? card_reach(card, tag, e) : NULL;

	if (node)
		return json_object_set_new(tags_at, text_at(node, "address"), json_string(tag));
	if (!card || e->code != ERR_NOT_FOUND)
		return card ? 0 : -1;

	const int is_done = rescue_from(tag, addresses, e);
	return is_done > 0 ? json_object_set(done_with, tag, json_null()) : is_done;
}

/* Returns their tags. An address that none has answered at may be a lost node's that is back. */
static json_t *find_listed(json_t *addresses)
{
	json_t *listed = json_object(), *unused;
	const char *address;
	void *next;

	tags_at = tags_at ?: json_object();
	done_with = done_with ?: json_object();
	json_object_set_new(tags_at, settings.address, json_string(settings.tag));
	json_object_foreach_safe(tags_at, next, address, unused) {
		if (json_object_get(addresses, address))
			json_object_set(listed, text_at(tags_at, address), json_null());
		else
			json_object_del(tags_at, address);
	}
	if (json_object_size(tags_at) < json_object_size(addresses))
		json_object_clear(done_with);
	return listed;
}

int migration_rescue(struct err *e)
{
	json_auto_t *addresses = nomad_addresses(e);

	if (!json_object_get(addresses, settings.address))
		return 0;

	json_auto_t *tags = bucket_list(NODE_RECORDS, e), *listed = find_listed(addresses);
	for (size_t i = 0; i < json_array_size(tags); i++) {
		const char *tag = text_in(tags, i);

		if (!json_object_get(listed, tag) && !json_object_get(done_with, tag) &&
		    look_at(tag, addresses, e) < 0)
			return -1;
	}
	return tags ? 0 : -1;
}

static bool lacks_mark(struct instance *inst, void *marks)
{
	return !inst->state.is_awake && !json_object_get(marks, inst->id);
}

/* A taker removes our mark, so this finds what was taken while we were cut off. */
int migration_notice(struct err *e)
{
	json_auto_t *ids = deed_list_marks(settings.tag, e), *marks = json_object();

	if (!ids)
		return -1;
	for (size_t i = 0; i < json_array_size(ids); i++)
		json_object_set(marks, text_in(ids, i), json_null());

	scoped_instances unmarked = instances_select(lacks_mark, marks);
	for_each_instance(at, unmarked) {
		if (lifecycle_check_owner(*at, e) < 0 && e->code != ERR_NOT_FOUND)
			return -1;
	}
	return 0;
}

/* Returns 1 if it is to be adopted. */
static int settle_mark(const char *id, struct err *e)
{
	scoped_fd lock = await_turn(id, e);
	scoped_sandbox stored = SANDBOX_INIT;

	if (lock < 0 || sandbox_open(&stored, id, e) == 0 || e->errnum != ENOENT)
		return lock < 0 ? -1 : 0;

	json_auto_t *deed = ownership_read(id, e);
	if (!deed || strcmp(text_at(deed, "node"), settings.tag) != 0)
		return deed ? deed_unmark(settings.tag, id, e) : -1;
	return flag_at(deed, "is_offered", false) ? 1 : deed_destroy(id, e);
}

int migration_tidy(struct err *e)
{
	json_auto_t *ids = deed_list_marks(settings.tag, e);

	json_object_clear(done_with);
	for (size_t i = 0; i < json_array_size(ids); i++) {
		const char *id = text_in(ids, i);
		const int is_due = id_is_valid(id) ? settle_mark(id, e) : 0;
		scoped_instance *inst = is_due > 0 ? migration_adopt(id, e) : NULL;

		if (is_due && !inst)
			log_failure("adopt", id, e);
	}
	return ids ? 0 : -1;
}
