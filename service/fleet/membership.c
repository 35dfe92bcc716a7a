#include "service/fleet/membership.h"

#include "service/fleet/node_record.h"
#include "service/fleet/nomad.h"
#include "service/fleet/peer.h"

#define PERIOD_US 1000000
#define TICK_US 100000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By address: the peer; or false if it is silent; or null before it has been asked. */
static json_t *nodes;
static const char *excluded_tag;

/* Returns whether the address is still to be watched. */
static bool record_probe(const char *address, json_t *node, const struct err *e)
{
	const bool is_expected = nomad_lists(address);

	scoped_lock(&lock);
	json_t *before = json_object_get(nodes, address);
	if (node && !json_is_object(before))
		log_event("info", "node", json_copy(node));
	if (!node && !json_is_false(before) && is_expected)
		log_failure("node", NULL, e);
	if (node || is_expected)
		return json_object_set(nodes, address, node ?: json_false()) == 0;
	json_object_del(nodes, address);
	return false;
}

static void *watch_node(void *context)
{
	json_auto_t *last = context;

	for (;; usleep(PERIOD_US)) {
		struct err e;
		json_auto_t *node = peer_probe(last, &e);

		if (!record_probe(text_at(last, "address"), node, &e))
			return NULL;
		json_object_set(last, "name", json_object_get(node, "name"));
	}
}

static void watch(const char *address)
{
	struct err e;

	scoped_lock(&lock);
	if (json_object_get(nodes, address))
		return;

	json_t *node = json_pack("{ss}", "address", address);
	if (start_thread(watch_node, node, &e) == 0)
		json_object_set(nodes, address, json_null());
	else
		json_decref(node);
}

static void watch_listed(void)
{
	struct err ignored;
	json_auto_t *listed = nomad_addresses(&ignored);
	const char *address;
	json_t *unused;

	json_object_foreach(listed, address, unused)
		watch(address);
}

static void *follow_nomad(void *unused)
{
	for (;; usleep(PERIOD_US))
		watch_listed();
	return NULL;
}

int membership_start(const char *own_tag, struct err *e)
{
	excluded_tag = own_tag;
	nodes = json_object();
	return start_thread(follow_nomad, NULL, e);
}

static bool has_asked_all(void)
{
	const char *address;
	json_t *node;

	scoped_lock(&lock);
	json_object_foreach(nodes, address, node) {
		if (json_is_null(node))
			return false;
	}
	return true;
}

void membership_await(void)
{
	for (watch_listed(); !has_asked_all();)
		usleep(TICK_US);
}

json_t *membership_find_known(const char *tag)
{
	const char *address;
	json_t *node;

	scoped_lock(&lock);
	json_object_foreach(nodes, address, node) {
		if (strcmp(text_at(node, "tag"), tag) == 0)
			return json_incref(node);
	}
	return NULL;
}

json_t *membership_find(const char *tag, struct err *e)
{
	json_t *node = membership_find_known(tag);

	if (node)
		return node;

	json_auto_t *record = document_get(NODE_RECORDS, tag, e);
	if (record)
		node = node_record_reach(record, tag, e);
	if (node)
		watch(text_at(node, "address"));
	return node;
}

json_t *membership_all(json_t *silent)
{
	json_t *all = json_array(), *node;
	const char *address;

	scoped_lock(&lock);
	json_object_foreach(nodes, address, node) {
		if (json_is_object(node))
			json_array_append(all, node);
		else
			json_array_append_new(silent, json_string(address));
	}
	return all;
}

bool membership_is_self(json_t *node)
{
	return strcmp(text_at(node, "tag"), excluded_tag) == 0;
}
