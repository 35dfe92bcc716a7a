#include "service/fleet/bucket_sweep.h"

#include "service/fleet/bucket/bundle.h"
#include "service/fleet/bucket/chunk.h"
#include "service/fleet/bucket/self_test.h"
#include "service/fleet/idempotency.h"
#include "service/fleet/node_record.h"
#include "service/fleet/template_store.h"
#include "service/parallel.h"

#define LOST_NODE_TTL_MS (30 * DAY_MS)
#define DELETES_AT_ONCE 16

struct sweep {
	json_int_t first_new_day;
	json_t *nodes, *needed_chunks, *needed_builds;
	json_t *dead_records, *dead_builds, *dead_nodes; /* lists of names */
};

static void sweep_free(struct sweep *sweep)
{
	json_decref(sweep->nodes);
	json_decref(sweep->needed_chunks);
	json_decref(sweep->needed_builds);
	json_decref(sweep->dead_records);
	json_decref(sweep->dead_builds);
	json_decref(sweep->dead_nodes);
}

static json_t *remove_one(const void *prefix, json_t *name, struct err *e)
{
	return bucket_delete(prefix, json_string_value(name), e) < 0 ? NULL : json_true();
}

static int remove_all(const char *prefix, json_t *names, struct err *e)
{
	json_auto_t *results = parallel_map(names, DELETES_AT_ONCE, remove_one, prefix, e);

	return results ? 0 : -1;
}

/* Deleting the record is no remedy: a node would conclude that its sound copy was killed. */
static void advise_on_damage(const char *prefix, const char *name, json_t *json, struct err *e)
{
	if (strcmp(prefix, OWNERSHIP_RECORDS) == 0)
		err_advise(e, "or else connect to sandbox %s and pause it again, or kill it", name);
	else if (strcmp(prefix, STORED_TEMPLATES) == 0)
		err_advise(e, "or else push template '%s' again", text_at(json, "name"));
	else
		err_advise(e, "or else delete that snapshot or build through the API");
}

typedef bool garbage_fn(const struct sweep *sweep, const char *name, json_t *json);

/* Marks the chunks of the documents that are needed, and adds the others' names to @garbage. */
static int mark_documents(struct sweep *sweep, const char *prefix, garbage_fn *is_garbage,
			  json_t *garbage, struct err *e)
{
	json_auto_t *all = documents_get_all(prefix, e);
	const char *name;
	json_t *json;

	if (!all)
		return -1;
	json_object_foreach(all, name, json) {
		json_t *bundle = json_object_get(json, "bundle");

		if (is_garbage && is_garbage(sweep, name, json)) {
			json_array_append_new(garbage, json_string(name));
		} else if (number_at(bundle, "day") < sweep->first_new_day &&
			   bundle_add_chunk_names(bundle, sweep->needed_chunks, e) < 0) {
			if (e->code == ERR_CORRUPT)
				advise_on_damage(prefix, name, json, e);
			return wrap(e, "find the chunks of %s%s", prefix, name);
		}
	}
	return 0;
}

static bool is_long_lost(json_t *node)
{
	return node && number_at(node, "renewed") + LOST_NODE_TTL_MS < now_ms();
}

/* Whether the sandbox was running on a node that has not come back. */
static bool is_abandoned(const struct sweep *sweep, const char *id, json_t *record)
{
	return !flag_at(record, IS_RELEASED, false) &&
	       is_long_lost(json_object_get(sweep->nodes, text_at(record, "node")));
}

static bool is_deleted_build(const struct sweep *sweep, const char *id, json_t *json)
{
	return !json_object_get(sweep->needed_builds, id) &&
	       number_at(json_object_get(json, "bundle"), "day") < sweep->first_new_day;
}

static int find_needed_builds(struct sweep *sweep, struct err *e)
{
	json_auto_t *tenants = documents_get_all(TENANTS, e);
	json_t *tenant, *build;
	const char *name, *id;

	json_object_foreach(tenants, name, tenant) {
		json_object_foreach(json_object_get(tenant, "builds"), id, build)
			json_object_set(sweep->needed_builds, text_at(build, "snapshot"),
					json_null());
	}
	return tenants ? 0 : -1;
}

/* The mark phase: reads every reference, and changes nothing. */
static int mark(struct sweep *sweep, struct err *e)
{
	if (find_needed_builds(sweep, e) < 0 ||
	    mark_documents(sweep, STORED_TEMPLATES, NULL, NULL, e) < 0 ||
	    mark_documents(sweep, STORED_BUILDS, is_deleted_build, sweep->dead_builds, e) < 0)
		return -1;

	/* These come last, to give a lost node the least time to return before it is forgotten. */
	sweep->nodes = documents_get_all(NODE_RECORDS, e);
	if (!sweep->nodes)
		return -1;

	const char *tag;
	json_t *node;
	json_object_foreach(sweep->nodes, tag, node) {
		if (is_long_lost(node))
			json_array_append_new(sweep->dead_nodes, json_string(tag));
	}
	return mark_documents(sweep, OWNERSHIP_RECORDS, is_abandoned, sweep->dead_records, e);
}

static bool is_from_old_day(const struct sweep *sweep, const char *name)
{
	uint64_t day;

	return parse_u64(name, strcspn(name, "/"), INT64_MAX, &day) &&
	       (json_int_t)day < sweep->first_new_day;
}

/* Removes each old PREFIX/DAY/NAME that is not a key of @needed. Returns how many there were. */
static json_int_t remove_old(const struct sweep *sweep, const char *prefix, json_t *needed,
			     struct err *e)
{
	scoped_bucket_listing listing = { .prefix = prefix };
	json_int_t count = 0;

	while (!listing.is_complete) {
		json_auto_t *names = bucket_list_page(&listing, e), *garbage = json_array();

		if (!names)
			return -1;
		for (size_t i = 0; i < json_array_size(names); i++) {
			const char *name = text_in(names, i);

			if (is_from_old_day(sweep, name) && !json_object_get(needed, name))
				json_array_append(garbage, json_array_get(names, i));
		}
		if (remove_all(prefix, garbage, e) < 0)
			return -1;
		count += (json_int_t)json_array_size(garbage);
	}
	return count;
}

json_t *sweep_bucket(bool takes_new, struct err *e)
{
	scoped(sweep_free) struct sweep sweep = {
		.first_new_day = takes_new ? INT64_MAX : now_ms() / DAY_MS - 1,
		.needed_chunks = json_object(),
		.needed_builds = json_object(),
		.dead_records = json_array(),
		.dead_builds = json_array(),
		.dead_nodes = json_array(),
	};

	if (mark(&sweep, e) < 0) {
		err_prefix(e, "the sweep has removed nothing");
		return NULL;
	}

	/* A document goes before its chunks, so that an interrupted sweep leaves none damaged. */
	if (remove_all(OWNERSHIP_RECORDS, sweep.dead_records, e) < 0 ||
	    remove_all(NODE_RECORDS, sweep.dead_nodes, e) < 0 ||
	    remove_all(STORED_BUILDS, sweep.dead_builds, e) < 0)
		return NULL;

	const json_int_t chunk_count = remove_old(&sweep, CHUNKS, sweep.needed_chunks, e);
	if (chunk_count < 0 || remove_old(&sweep, PROBES, NULL, e) < 0 ||
	    remove_old(&sweep, IDEMPOTENCY, NULL, e) < 0)
		return NULL;
	return json_pack("{sI si si}", "chunks", chunk_count, "builds",
			 (int)json_array_size(sweep.dead_builds), "nodes",
			 (int)json_array_size(sweep.dead_nodes));
}
