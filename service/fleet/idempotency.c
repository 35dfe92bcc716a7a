#include "service/fleet/idempotency.h"

#include "service/e2b/router.h"
#include "service/fleet/node_record.h"

/* Returns the key's name, as an instance's metadata has it; or NULL if the request has no key. */
static char *name_of(const struct request *req)
{
	const char *key = request_header(req, "Idempotency-Key");

	return key ? xasprintf("%s %s", req->tenant, key) : NULL;
}

/* Records lie under the day of their writing, so that a sweep need not read them. */
static char *path_of(const char *name, int days_ago)
{
	char hash[TOKEN_SIZE];

	return xasprintf("%lld/%s", now_ms() / DAY_MS - days_ago,
			 master_key_token(hash, "idempotency", name));
}

static json_t *get_record(const char *name, int days_ago, struct err *e)
{
	scoped_heap char *path = path_of(name, days_ago);

	return document_get(IDEMPOTENCY, path, e);
}

/* Returns the tag of the key's holder, or an empty text. @today is today's record. */
static char *find_holder(const char *name, json_t *today, struct err *e)
{
	json_auto_t *record = json_object_size(today) ? json_incref(today) : get_record(name, 1, e);

	return record ? xstrdup(text_at(record, "node")) : NULL;
}

int idempotency_sort_nodes(const struct request *req, json_t *peers, struct err *e)
{
	scoped_heap char *name = name_of(req);

	if (!name)
		return 0;

	json_auto_t *today = get_record(name, 0, e);
	if (!today)
		return -1;

	scoped_heap char *holder = find_holder(name, today, e);
	for (size_t i = 1; holder && i < json_array_size(peers); i++) {
		json_t *peer = json_array_get(peers, i);

		if (strcmp(text_at(peer, "tag"), holder) == 0) {
			json_array_insert(peers, 0, peer);
			json_array_remove(peers, i + 1);
		}
	}
	return holder ? 0 : -1;
}

/* A node that is gone may have left the sandbox in the bucket, until another adopts it. */
static int check_holder_is_gone(const char *tag, struct err *e)
{
	json_auto_t *record = document_get(NODE_RECORDS, tag, e);

	if (!record)
		return -1;

	json_auto_t *peer = node_record_reach(record, tag, e);
	if (!peer && e->code == ERR_NOT_FOUND) {
		json_auto_t *left = owner_index_list(tag, e);

		if (!json_array_size(left))
			return left ? 0 : -1;
	}
	return fail_as(e, ERR_UNAVAILABLE,
		       "a request with that Idempotency-Key went to node '%s', which cannot "
		       "repeat its answer now; try again",
		       text_at(record, "name"));
}

struct key_claim {
	const char *name, *tag;
};

static int claim_key(json_t *record, void *context, struct err *e)
{
	const struct key_claim *claim = context;
	scoped_heap char *holder = find_holder(claim->name, record, e);

	if (!holder ||
	    (*holder && strcmp(holder, claim->tag) != 0 && check_holder_is_gone(holder, e) < 0))
		return -1;
	return json_object_set_new(record, "node", json_string(claim->tag));
}

static int release_key(json_t *record, void *tag, struct err *e)
{
	if (strcmp(text_at(record, "node"), tag) == 0)
		json_object_set_new(record, "node", json_string(""));
	return 0;
}

int idempotency_create(struct node *node, struct request *req, struct err *e)
{
	scoped_heap char *name = name_of(req);
	struct key_claim claim = { .name = name, .tag = node->tag };
	struct err later;

	if (!name)
		return router_handle(req, e);

	/* Repeats run one at a time, so that a failure cannot release the key under another. */
	scoped_heap char *path = path_of(name, 0);
	scoped_document record = document_at(IDEMPOTENCY, path);
	scoped_fd lock = store_lock(record.key, e);
	if (lock < 0 || document_change(&record, claim_key, &claim, e) < 0)
		return -1;
	if (router_handle(req, e) == 0)
		return 0;

	/* After a fault of this node's, the gateway tries the next node, which needs the key. */
	scoped_instances made = instances_select(node->service, instance_has_idempotency_key, name);
	if (err_is_server_fault(e) && !made.count &&
	    document_change(&record, release_key, node->tag, &later) < 0)
		log_failure("create", NULL, &later);
	return -1;
}

int idempotency_adopt(struct node *node, const struct instance *inst, struct err *e)
{
	const char *name = text_in(json_object_get(inst->metadata, "attempt"), 0);
	scoped_heap char *path = path_of(name, 0);

	return *name ? document_put(IDEMPOTENCY, path, json_pack("{ss}", "node", node->tag), e) : 0;
}
