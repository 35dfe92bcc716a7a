#include "service/fleet/idempotency.h"

#include "sandbox/store/store.h"
#include "service/fleet/bucket/chunk.h"
#include "service/fleet/node_record.h"
#include "service/fleet/ownership.h"

/* The key's name, as a sandbox's facts have it. NULL if the call has no key. */
static char *name_of_call(const struct request *req)
{
	const char *key = request_header(req, "Idempotency-Key");

	return key ? xasprintf("%s %s", req->tenant, key) : NULL;
}

static const char *name_of_box(const struct instance *inst)
{
	return text_in(json_object_get(inst->metadata, "attempt"), 0);
}

/* Records lie under the day of their writing, so that a sweep need not read them. */
static struct document record_of(const char *name, json_int_t day)
{
	char hash[TOKEN_SIZE];

	return document_at(IDEMPOTENCY "%lld/%s", day, master_key_token(hash, "idempotency", name));
}

/* Returns the tag of the node that answers for a key, or an empty one. @today has been read. */
static char *find_holder(const char *name, json_t *today, struct err *e)
{
	if (json_object_size(today))
		return xstrdup(text_at(today, "node"));

	scoped_document yesterday = record_of(name, now_ms() / DAY_MS - 1);
	if (document_read(&yesterday, e) < 0)
		return NULL;
	return xstrdup(text_at(yesterday.json, "node"));
}

int idempotency_sort_nodes(const struct request *req, json_t *nodes, struct err *e)
{
	scoped_heap char *name = name_of_call(req);

	if (!name)
		return 0;

	scoped_document record = record_of(name, now_ms() / DAY_MS);
	if (document_read(&record, e) < 0)
		return -1;

	scoped_heap char *holder = find_holder(name, record.json, e);
	if (!holder)
		return -1;
	for (size_t i = 1; i < json_array_size(nodes); i++) {
		json_t *node = json_array_get(nodes, i);

		if (strcmp(text_at(node, "tag"), holder) == 0) {
			json_array_insert(nodes, 0, node);
			json_array_remove(nodes, i + 1);
		}
	}
	return 0;
}

/* A node that has gone may have left the sandbox in the bucket, until another adopts it. */
static int check_holder_is_gone(const char *tag, struct err *e)
{
	json_auto_t *card = card_read(tag, e);

	if (!card)
		return -1;

	json_auto_t *node = card_reach(card, tag, e);
	if (!node && e->code == ERR_NOT_FOUND) {
		json_auto_t *left = deed_list_marks(tag, e);

		if (!left)
			return -1;
		if (!json_array_size(left))
			return 0;
	}
	return fail_as(
		e, ERR_UNAVAILABLE,
		"a request with that Idempotency-Key went to node '%s', which cannot repeat its "
		"answer now; try again",
		text_at(card, "name"));
}

static int claim_key(json_t *record, void *name, struct err *e)
{
	scoped_heap char *holder = find_holder(name, record, e);

	if (!holder)
		return -1;
	if (*holder && strcmp(holder, settings.tag) != 0 && check_holder_is_gone(holder, e) < 0)
		return -1;
	return json_object_set_new(record, "node", json_string(settings.tag));
}

static int release_key(json_t *record, void *unused, struct err *e)
{
	if (strcmp(text_at(record, "node"), settings.tag) == 0)
		json_object_set_new(record, "node", json_string(""));
	return 0;
}

static bool is_made_with(struct instance *inst, void *name)
{
	return strcmp(name_of_box(inst), name) == 0;
}

static bool has_sandbox(const char *name)
{
	scoped_instances made = instances_select(is_made_with, (void *)name);

	return made.len;
}

int idempotency_create(struct request *req, request_fn *create, struct err *e)
{
	scoped_heap char *name = name_of_call(req);

	if (!name)
		return create(req, e);

	/* Repeats take turns, so that one which fails cannot release the key under another. */
	scoped_document record = record_of(name, now_ms() / DAY_MS);
	scoped_fd lock = store_lock(record.key, e);
	if (lock < 0 || document_change(&record, claim_key, name, e) < 0)
		return -1;
	if (create(req, e) == 0)
		return 0;

	/* After a fault of ours the gateway asks the next node, which needs the key. */
	struct err later;
	if (err_is_server_fault(e) && !has_sandbox(name) &&
	    document_change(&record, release_key, NULL, &later) < 0)
		log_failure("create", NULL, &later);
	return -1;
}

int idempotency_adopt(const struct instance *inst, struct err *e)
{
	if (!*name_of_box(inst))
		return 0;

	scoped_document record = record_of(name_of_box(inst), now_ms() / DAY_MS);
	json_auto_t *json = json_pack("{ss}", "node", settings.tag);
	return document_write(&record, json, e);
}
