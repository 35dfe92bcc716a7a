#include "service/fleet/gateway/locate.h"

#include "service/fleet/gateway/relay.h"
#include "service/fleet/ownership.h"
#include "service/fleet/placement.h"

#define TRIES_MAX 12
#define TAKERS_MAX 4
#define CACHED_MOVES_MAX 250000

struct search {
	struct request *req;
	const char *id;
	char tag[NODE_TAG_LEN + 1]; /* of the node to try */
	json_t *record;		    /* of ownership, as it was last read */
	json_t *failed;		    /* the tags of the nodes that have failed the request */
	size_t takers;
	bool is_answered; /* by a node that was asked in the place of the sandbox's own */
};

static void search_free(struct search *search)
{
	json_decref(search->record);
	json_decref(search->failed);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *moved; /* by id, a guess at the tag */

static void set_target(struct search *search, const char *tag)
{
	*stpncpy(search->tag, tag, NODE_TAG_LEN) = '\0';
}

static void guess_target(struct search *search)
{
	scoped_lock(&lock);
	set_target(search, text_or_null_at(moved, search->id) ?: search->id);
}

static void remember_target(struct search *search, const char *tag)
{
	set_target(search, tag);

	scoped_lock(&lock);
	moved = moved ?: json_object();
	if (json_object_size(moved) == CACHED_MOVES_MAX)
		json_object_clear(moved);
	json_object_set_new(moved, search->id, json_string(tag));
}

static int fail_gone(const struct search *search, const char *why, struct err *e)
{
	/* The SDKs know a sandbox that is gone by a bare 502, except on the control plane. */
	return fail_as(e, search->req->tenant ? ERR_NOT_FOUND : ERR_UNREACHABLE,
		       "sandbox %.100s was not found; %.300s", search->id, why);
}

static bool is_final(int outcome)
{
	return outcome == OUTCOME_TAKEN || outcome == OUTCOME_REFUSED ||
	       outcome == OUTCOME_UNAUTHENTICATED;
}

static json_t *find_node(const struct search *search, struct err *e)
{
	json_t *node = membership_find_known(search->tag);
	scoped_slow_work work = { 0 };

	if (node || slow_work_begin(&work, search->req->client, e) < 0)
		return node;
	return membership_find(search->tag, e);
}

static int try_target(const struct search *search, struct err *e)
{
	json_auto_t *node = find_node(search, e);

	if (node)
		return relay_try(search->req, node, e);
	if (e->code == ERR_NOT_FOUND)
		fail_gone(search, e->text, e);
	return OUTCOME_UNREACHED;
}

static void notify_former_owner(const struct search *search)
{
	struct err ignored;
	json_auto_t *former = membership_find(search->tag, &ignored);

	if (former)
		peer_notify_moved(former, search->id);
}

static json_t *choose_taker(const struct search *search, json_t *nodes)
{
	json_t *node;
	size_t i;

	json_array_foreach(nodes, i, node) {
		if (!json_object_get(search->failed, text_at(node, "tag")))
			return search->takers < TAKERS_MAX ? node : NULL;
	}
	return NULL;
}

/* A kill needs none of the sandbox's files, which may be large or damaged. */
static int kill_in_bucket(struct search *search, json_t *node, struct err *e)
{
	struct relay *relay = search->req->state;

	relay->is_in_bucket = true;

	const int outcome = relay_try(search->req, node, e);
	relay->is_in_bucket = false;
	search->is_answered = is_final(outcome);
	return outcome < 0 ? -1 : 0;
}

/* Returns 1 if another try may succeed, and 0 if a node has answered or none is left to ask. */
static int move(struct search *search, bool was_reached, struct err *e)
{
	scoped_heap char *path = xasprintf(TAKE_PATH("%s"), search->id);
	/* Every gateway asks the same node first, so that takers do not compete. */
	json_auto_t *nodes = placement_choose("", search->takers ? NULL : search->id, e);
	const bool is_kill = search->req->tenant && strcmp(search->req->method, "DELETE") == 0;
	int result = nodes || was_reached ? 0 : -1;

	for (json_t *taker; (taker = choose_taker(search, nodes)); result = -1) {
		if (is_kill && kill_in_bucket(search, taker, e) < 0)
			return -1;
		if (search->is_answered) {
			if (was_reached)
				notify_former_owner(search);
			return 0;
		}

		json_auto_t *taken = peer_request(taker, "POST", path, TAKE_TIMEOUT_NS, e);
		search->takers++;
		if (taken && was_reached)
			notify_former_owner(search);
		if (taken)
			remember_target(search, text_at(taker, "tag"));
		if (taken || e->code == ERR_CONFLICT)
			return 1;
		json_object_set(search->failed, text_at(taker, "tag"), json_null());
	}
	return result;
}

static bool is_another_tenants(const struct search *search)
{
	const char *tenant = text_or_null_at(json_object_get(search->record, "row"), "tenant");

	return search->req->tenant && tenant && strcmp(tenant, search->req->tenant) != 0;
}

/* Returns 1 if another try may succeed, and 0 if the last outcome stands. */
static int consult_record(struct search *search, int outcome, struct err *e)
{
	scoped_slow_work work = { 0 };

	if (slow_work_begin(&work, search->req->client, e) < 0)
		return -1;

	json_auto_t *before = search->record;
	search->record = document_get(OWNERSHIP_RECORDS, search->id, e);
	if (!search->record)
		return outcome == OUTCOME_NODE_FAULT ? 0 : -1;
	if (!json_object_size(search->record))
		return 0;
	if (is_another_tenants(search))
		return fail_gone(search, "it may have timed out", e);
	if (strcmp(text_at(search->record, "node"), search->tag) != 0) {
		remember_target(search, text_at(search->record, "node"));
		return 1;
	}
	/* The node may have been taking the sandbox just then. */
	if (outcome == OUTCOME_ABSENT && !json_equal(before, search->record))
		return 1;
	if (!flag_at(search->record, IS_RELEASED, false))
		return 0;
	if (outcome != OUTCOME_ABSENT)
		json_object_set(search->failed, search->tag, json_null());
	return move(search, outcome != OUTCOME_UNREACHED, e);
}

int locate_and_relay(struct request *req, struct err *e)
{
	const struct relay *relay = req->state;
	scoped(search_free) struct search search = { .req = req,
						     .id = relay->sandbox,
						     .failed = json_object() };
	struct err later;

	if (!id_is_valid(search.id))
		return fail_gone(&search, "it may have timed out", e);
	guess_target(&search);
	for (size_t tries = 0; tries < TRIES_MAX; tries++) {
		const int outcome = try_target(&search, e);

		if (outcome < 0 || is_final(outcome))
			return outcome < 0 ? -1 : 0;

		const int goes_on = consult_record(&search, outcome, &later);
		if (search.is_answered)
			return 0;
		if (goes_on < 0)
			*e = later;
		if (goes_on <= 0)
			return goes_on < 0 || outcome == OUTCOME_UNREACHED ? -1 : 0;
	}
	return fail_as(e, ERR_UNAVAILABLE, "sandbox %s keeps changing its node; try again",
		       search.id);
}
