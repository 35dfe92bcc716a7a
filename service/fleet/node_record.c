#include "service/fleet/node_record.h"

#include <fcntl.h>

#include "sandbox/store/store.h"
#include "service/fleet/nomad.h"
#include "service/fleet/peer.h"
#include "service/tenants/database.h"

#define NODE_FILE "node.json"
#define NODE_VERSION 1

bool card_is_in_store(void)
{
	scoped_heap char *path = store_path(SERVICE_DIR "/" NODE_FILE);

	return path && access(path, F_OK) == 0;
}

static json_t *describe_self(void)
{
	return json_pack("{ss ss sI}", "name", settings.node, "address", settings.address,
			 "renewed", now_ms());
}

static int take_if_free(json_t *card, void *ours, struct err *e)
{
	return json_object_size(card) ? 0 : json_object_update(card, ours);
}

static int choose_tag(struct err *e)
{
	json_auto_t *ours = describe_self();
	char id[ID_SIZE];

	for (;;) {
		random_id(id);
		memcpy(settings.tag, id, NODE_TAG_LEN);

		scoped_document card = document_at(NODE_RECORDS "%s", settings.tag);
		if (document_change(&card, take_if_free, ours, e) < 0)
			return -1;
		if (json_equal(card.json, ours))
			return 0;
	}
}

/* The fleet's keys, secrets and templates would replace those that a store has from elsewhere. */
static int enlist(int dir, struct err *e)
{
	json_auto_t *used = db_row(e,
				   "SELECT 1 FROM sandboxes UNION ALL SELECT 1 FROM secrets "
				   "UNION ALL SELECT 1 FROM builds UNION ALL SELECT 1 FROM keys "
				   "UNION ALL SELECT 1 FROM quotas LIMIT 1",
				   "");

	if (json_object_size(used))
		return fail(e,
			    "this store has served outside a fleet; give the node a new WICK_HOME");
	if (!used || choose_tag(e) < 0)
		return -1;

	json_auto_t *json = json_pack("{si ss ss}", "version", NODE_VERSION, "fleet", fleet_id(),
				      "tag", settings.tag);
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);
	if (file_replace(dir, NODE_FILE, text, strlen(text), ON_DISK) < 0)
		return fail_errno(e, "write " NODE_FILE " to the store");
	return 0;
}

int card_join(struct err *e)
{
	scoped_fd dir = store_open(SERVICE_DIR, e);

	if (dir < 0 || !card_is_in_store())
		return dir < 0 ? -1 : enlist(dir, e);

	json_auto_t *json = store_read_description(dir, NODE_FILE, NODE_VERSION, "rm -r $WICK_HOME",
						   e);
	if (!json)
		return wrap(e, "open the node's store");
	/* Another bucket has none of its ownership records, as if every paused sandbox had been
	 * killed. */
	if (strcmp(text_at(json, "fleet"), fleet_id()) != 0)
		return fail(e,
			    "this store is a node's of another fleet than that in %s; "
			    "mend " BUCKET_VARIABLE ", or give the node a new WICK_HOME",
			    bucket_url());
	*stpncpy(settings.tag, text_at(json, "tag"), NODE_TAG_LEN) = '\0';
	return card_renew(e);
}

int card_renew(struct err *e)
{
	scoped_document card = document_at(NODE_RECORDS "%s", settings.tag);
	json_auto_t *ours = describe_self();

	return document_write(&card, ours, e);
}

json_t *card_read(const char *tag, struct err *e)
{
	scoped_document card = document_at(NODE_RECORDS "%s", tag);

	return document_read(&card, e) < 0 ? NULL : json_incref(card.json);
}

json_t *card_reach(json_t *card, const char *tag, struct err *e)
{
	json_auto_t *node = json_object_size(card) ? peer_probe(card, e) : NULL;

	if (node && strcmp(text_at(node, "tag"), tag) == 0)
		return json_incref(node);
	if (!json_object_size(card))
		(void)fail_as(e, ERR_NOT_FOUND, "it may have timed out");
	else if (node || !nomad_lists(text_at(card, "address")))
		return fail_null(e, ERR_NOT_FOUND, "its node '%s' is gone", text_at(card, "name"));
	return NULL;
}
