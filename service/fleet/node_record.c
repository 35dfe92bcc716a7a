#include "service/fleet/node_record.h"

#include "service/fleet/nomad.h"
#include "service/fleet/peer.h"

#define NODE_FILE "node.json"
#define NODE_VERSION 1

bool store_is_of_node(void)
{
	scoped_heap char *path = store_path(SERVICE_DIR "/" NODE_FILE);

	return path && access(path, F_OK) == 0;
}

static json_t *describe(const struct node *node)
{
	return json_pack("{ss ss sI}", "name", node->name, "address", node->address, "renewed",
			 now_ms());
}

static int take_if_free(json_t *record, void *ours, struct err *e)
{
	return json_object_size(record) ? 0 : json_object_update(record, ours);
}

static int choose_tag(struct node *node, struct err *e)
{
	json_auto_t *ours = describe(node);
	char id[ID_SIZE];

	for (;;) {
		random_id(id);
		memcpy(node->tag, id, NODE_TAG_LEN);

		scoped_document record = document_at(NODE_RECORDS, node->tag);
		if (document_change(&record, take_if_free, ours, e) < 0)
			return -1;
		if (json_equal(record.json, ours))
			return 0;
	}
}

/* The fleet's keys, secrets and templates would replace those that a store has from elsewhere. */
static int join_with_new_store(struct node *node, int dir, struct err *e)
{
	json_auto_t *used = db_row(node->service->db, e,
				   "SELECT 1 FROM sandboxes UNION ALL SELECT 1 FROM secrets "
				   "UNION ALL SELECT 1 FROM builds UNION ALL SELECT 1 FROM keys "
				   "UNION ALL SELECT 1 FROM quotas LIMIT 1",
				   "");

	if (json_object_size(used))
		return fail(e,
			    "this store has served outside a fleet; give the node a new WICK_HOME");
	if (!used || choose_tag(node, e) < 0)
		return -1;

	json_auto_t *json = json_pack("{si ss ss}", "version", NODE_VERSION, "fleet", fleet_id(),
				      "tag", node->tag);
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);
	if (file_replace(dir, NODE_FILE, text, strlen(text), ON_DISK) < 0)
		return fail_errno(e, "write " NODE_FILE " to the store");
	return 0;
}

int node_record_join(struct node *node, struct err *e)
{
	scoped_fd dir = store_open(SERVICE_DIR, e);

	if (dir < 0)
		return -1;
	if (!store_is_of_node())
		return join_with_new_store(node, dir, e);

	json_auto_t *json = store_read_description(dir, NODE_FILE, NODE_VERSION, "rm -r $WICK_HOME",
						   e);
	if (!json)
		return wrap(e, "open the node's store");
	/* Another bucket lacks the ownership records, as if each paused sandbox had been killed. */
	if (strcmp(text_at(json, "fleet"), fleet_id()) != 0)
		return fail(e,
			    "this store is a node's of another fleet than that in %s; "
			    "mend " BUCKET_VARIABLE ", or give the node a new WICK_HOME",
			    bucket_url());
	*stpncpy(node->tag, text_at(json, "tag"), NODE_TAG_LEN) = '\0';
	return node_record_renew(node, e);
}

int node_record_renew(const struct node *node, struct err *e)
{
	return document_put(NODE_RECORDS, node->tag, describe(node), e);
}

json_t *node_record_reach(json_t *record, const char *tag, struct err *e)
{
	if (!json_object_size(record))
		return fail_null(e, ERR_NOT_FOUND, "it may have timed out");

	json_auto_t *peer = peer_probe(record, e);
	if (peer && strcmp(text_at(peer, "tag"), tag) == 0)
		return json_incref(peer);
	if (peer || !nomad_lists(text_at(record, "address")))
		return fail_null(e, ERR_NOT_FOUND, "its node '%s' is gone",
				 text_at(record, "name"));
	return NULL;
}
