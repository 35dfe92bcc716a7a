#include "service/fleet/gateway/locate.h"

#include "service/fleet/gateway/relay.h"
#include "service/fleet/membership.h"
#include "service/fleet/ownership.h"

#define TRIES_MAX 12
#define TAKERS_MAX 4
#define REMEMBERED_MAX 250000

struct pursuit {
	struct request *req;
	const char *id;
	char tag[NODE_TAG_LEN + 1]; /* of the node to try */
	json_t *deed;		    /* as it was last read */
	json_t *spent;		    /* the tags of those that have failed it */
	size_t takers;
	bool is_answered; /* by a node that was asked in the place of the sandbox's own */
};

static void pursuit_free(struct pursuit *pursuit)
{
	json_decref(pursuit->deed);
	json_decref(pursuit->spent);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *moved; /* by id, a guess at the tag */

static void aim(struct pursuit *pursuit, const char *tag)
{
	*stpncpy(pursuit->tag, tag, NODE_TAG_LEN) = '\0';
}

static void recall(struct pursuit *pursuit)
{
	scoped_lock(&lock);
	aim(pursuit, text_or_null_at(moved, pursuit->id) ?: pursuit->id);
}

static void remember(struct pursuit *pursuit, const char *tag)
{
	aim(pursuit, tag);

	scoped_lock(&lock);
	moved = moved ?: json_object();
	if (json_object_size(moved) == REMEMBERED_MAX)
		json_object_clear(moved);
	json_object_set_new(moved, pursuit->id, json_string(tag));
}

static int fail_gone(const struct pursuit *pursuit, const char *why, struct err *e)
{
	/* The SDKs know a sandbox that is gone by a bare 502, except on the control plane. */
	return fail_as(e, pursuit->req->tenant ? ERR_NOT_FOUND : ERR_UNREACHABLE,
		       "sandbox %.100s was not found; %.300s", pursuit->id, why);
}

static bool is_final(int outcome)
{
	return outcome == OUTCOME_TAKEN || outcome == OUTCOME_REFUSED ||
	       outcome == OUTCOME_UNAUTHENTICATED;
}

static json_t *find_node(const struct pursuit *pursuit, struct err *e)
{
	json_t *node = membership_find_known(pursuit->tag);
	scoped_slow_work work = { 0 };

	if (node || slow_work_begin(&work, pursuit->req->client, e) < 0)
		return node;
	return membership_find(pursuit->tag, e);
}

static int visit(const struct pursuit *pursuit, struct err *e)
{
	json_auto_t *node = find_node(pursuit, e);

	if (node)
		return relay_try(pursuit->req, node, e);
	if (e->code == ERR_NOT_FOUND)
		fail_gone(pursuit, e->text, e);
	return OUTCOME_UNREACHED;
}

static void tell_former(const struct pursuit *pursuit)
{
	struct err ignored;
	json_auto_t *former = membership_find(pursuit->tag, &ignored);

	if (former)
		peer_notify_moved(former, pursuit->id);
}

static json_t *choose_taker(const struct pursuit *pursuit, json_t *nodes)
{
	json_t *node;
	size_t i;

	json_array_foreach(nodes, i, node) {
		if (!json_object_get(pursuit->spent, text_at(node, "tag")))
			return pursuit->takers < TAKERS_MAX ? node : NULL;
	}
	return NULL;
}

/* A kill needs none of the sandbox's files, which may be large or damaged. */
static int kill_in_bucket(struct pursuit *pursuit, json_t *node, struct err *e)
{
	struct relay *relay = pursuit->req->state;

	relay->is_in_bucket = true;

	const int outcome = relay_try(pursuit->req, node, e);
	relay->is_in_bucket = false;
	pursuit->is_answered = is_final(outcome);
	return outcome < 0 ? -1 : 0;
}

/* Returns 1 if it is worth another try, and 0 if a node has answered or there is none to ask. */
static int move(struct pursuit *pursuit, bool was_reached, struct err *e)
{
	scoped_heap char *path = xasprintf("/deeds/%s/take", pursuit->id);
	/* Every gateway asks the same node first, so that they do not take it from each other. */
	json_auto_t *nodes = membership_choose("", pursuit->takers ? NULL : pursuit->id, e);
	const bool is_kill = pursuit->req->tenant && strcmp(pursuit->req->method, "DELETE") == 0;
	int result = nodes || was_reached ? 0 : -1;

	for (json_t *taker; (taker = choose_taker(pursuit, nodes)); result = -1) {
		if (is_kill && kill_in_bucket(pursuit, taker, e) < 0)
			return -1;
		if (pursuit->is_answered) {
			if (was_reached)
				tell_former(pursuit);
			return 0;
		}

		json_auto_t *taken = peer_request(taker, "POST", path, TAKE_TIMEOUT_NS, e);
		pursuit->takers++;
		if (taken && was_reached)
			tell_former(pursuit);
		if (taken)
			remember(pursuit, text_at(taker, "tag"));
		if (taken || e->code == ERR_CONFLICT)
			return 1;
		json_object_set(pursuit->spent, text_at(taker, "tag"), json_null());
	}
	return result;
}

static bool is_anothers(const struct pursuit *pursuit)
{
	const char *tenant = text_or_null_at(json_object_get(pursuit->deed, "row"), "tenant");

	return pursuit->req->tenant && tenant && strcmp(tenant, pursuit->req->tenant) != 0;
}

/* Returns 1 if it is worth another try, and 0 if the last outcome stands. */
static int consult_deed(struct pursuit *pursuit, int outcome, struct err *e)
{
	scoped_slow_work work = { 0 };

	if (slow_work_begin(&work, pursuit->req->client, e) < 0)
		return -1;

	json_auto_t *before = pursuit->deed;
	pursuit->deed = ownership_read(pursuit->id, e);
	if (!pursuit->deed)
		return outcome == OUTCOME_NODE_FAULT ? 0 : -1;
	if (!json_object_size(pursuit->deed))
		return 0;
	if (is_anothers(pursuit))
		return fail_gone(pursuit, "it may have timed out", e);
	if (strcmp(text_at(pursuit->deed, "node"), pursuit->tag) != 0) {
		remember(pursuit, text_at(pursuit->deed, "node"));
		return 1;
	}
	/* The node may have been taking it just then. */
	if (outcome == OUTCOME_ABSENT && !json_equal(before, pursuit->deed))
		return 1;
	if (!flag_at(pursuit->deed, "is_offered", false))
		return 0;
	if (outcome != OUTCOME_ABSENT)
		json_object_set(pursuit->spent, pursuit->tag, json_null());
	return move(pursuit, outcome != OUTCOME_UNREACHED, e);
}

int locate_and_relay(struct request *req, struct err *e)
{
	const struct relay *relay = req->state;
	scoped(pursuit_free) struct pursuit pursuit = { .req = req,
							.id = relay->sandbox,
							.spent = json_object() };
	struct err later;

	if (!id_is_valid(pursuit.id))
		return fail_gone(&pursuit, "it may have timed out", e);
	recall(&pursuit);
	for (size_t tries = 0; tries < TRIES_MAX; tries++) {
		const int outcome = visit(&pursuit, e);

		if (outcome < 0 || is_final(outcome))
			return outcome < 0 ? -1 : 0;

		const int goes_on = consult_deed(&pursuit, outcome, &later);
		if (pursuit.is_answered)
			return 0;
		if (goes_on < 0)
			*e = later;
		if (goes_on <= 0)
			return goes_on < 0 || outcome == OUTCOME_UNREACHED ? -1 : 0;
	}
	return fail_as(e, ERR_UNAVAILABLE, "sandbox %s keeps changing its node; try again",
		       pursuit.id);
}
