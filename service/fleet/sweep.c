#include "service/fleet/sweep.h"

#include "service/fleet/bundle.h"
#include "service/fleet/card.h"
#include "service/fleet/chunk.h"
#include "service/fleet/deed.h"
#include "service/fleet/mirror.h"
#include "service/fleet/shelf.h"
#include "service/parallel.h"

#define LOST_NODE_LIFE_MS (30 * DAY_MS)
#define WIDTH 16

struct sweep {
	json_int_t first_new_day;
	json_t *cards, *needed_chunks, *needed_builds;
	json_t *spared_days; /* of which a list cannot be read, so any chunk may be needed */
};

struct removal {
	const char *prefix;
	json_t *names;
};

static int remove_one(void *context, size_t index, struct err *e)
{
	const struct removal *removal = context;
	scoped_heap char *key = xasprintf("%s%s", removal->prefix, text_in(removal->names, index));

	return bucket_delete(key, e);
}

/* Returns how many. */
static int remove_all(const char *prefix, json_t *names, struct err *e)
{
	return in_parallel(json_array_size(names), WIDTH, remove_one, &(struct removal){ prefix, names }, e) ?:
		       (int)json_array_size(names);
}

static int mark(struct sweep *sweep, json_t *bundle, struct err *e)
{
	scoped_heap char *day = xasprintf("%lld", number_at(bundle, "day"));

	if (number_at(bundle, "day") >= sweep->first_new_day ||
	    bundle_mark(bundle, sweep->needed_chunks, e) == 0)
		return 0;
	if (e->kind != ERR_CORRUPT)
		return -1;
	note_failure("sweep", NULL, e);
	return json_object_set(sweep->spared_days, day, json_null());
}

static bool is_garbage_chunk(const struct sweep *sweep, const char *name)
{
	return strtoll(name, NULL, 10) < sweep->first_new_day &&
	       !json_object_getn(sweep->spared_days, name, strcspn(name, "/")) &&
	       !json_object_get(sweep->needed_chunks, name);
}

typedef bool judge_fn(const struct sweep *sweep, const char *name, json_t *json);

/* Removes the documents that are garbage, and marks the chunks of the others. */
static int sift(struct sweep *sweep, const char *prefix, judge_fn *is_garbage, struct err *e)
{
	json_auto_t *all = documents_read(prefix, e), *garbage = json_array();
	const char *name;
	json_t *json;

	json_object_foreach(all, name, json) {
		json_t *bundle = json_object_get(json, "bundle");

		if (is_garbage && is_garbage(sweep, name, json))
			json_array_append_new(garbage, json_string(name));
		else if (mark(sweep, bundle, e) < 0)
			return wrap(e, "find the chunks of %s%s", prefix, name);
	}
	return all ? remove_all(prefix, garbage, e) : -1;
}

static bool is_long_lost(const struct sweep *sweep, const char *tag, json_t *card)
{
	return card && number_at(card, "renewed") + LOST_NODE_LIFE_MS < now_ms();
}

/* It ran on a node that has not come back. */
static bool is_forfeit(const struct sweep *sweep, const char *id, json_t *deed)
{
	return !flag_at(deed, "is_offered", false) &&
	       is_long_lost(sweep, NULL, json_object_get(sweep->cards, text_at(deed, "node")));
}

static bool is_deleted_build(const struct sweep *sweep, const char *id, json_t *json)
{
	return !json_object_get(sweep->needed_builds, id) &&
	       number_at(json_object_get(json, "bundle"), "day") < sweep->first_new_day;
}

static int find_needed_builds(struct sweep *sweep, struct err *e)
{
	json_auto_t *tenants = documents_read(TENANTS, e);
	json_t *tenant, *build;
	const char *name, *id;

	json_object_foreach(tenants, name, tenant) {
		json_object_foreach(json_object_get(tenant, "builds"), id, build)
			json_object_set(sweep->needed_builds, text_at(build, "snapshot"),
					json_null());
	}
	return tenants ? 0 : -1;
}

static int sweep_chunks(const struct sweep *sweep, struct err *e)
{
	scoped_heap char *after = xstrdup("");

	for (int count = 0;;) {
		json_auto_t *names = bucket_list_after(CHUNKS, after, e), *garbage = json_array();

		if (!json_array_size(names))
			return names ? count : -1;
		for (size_t i = 0; i < json_array_size(names); i++) {
			if (is_garbage_chunk(sweep, text_in(names, i)))
				json_array_append(garbage, json_array_get(names, i));
		}
		if (remove_all(CHUNKS, garbage, e) < 0)
			return -1;
		count += (int)json_array_size(garbage);
		free(after);
		after = xstrdup(text_in(names, json_array_size(names) - 1));
	}
}

json_t *sweep_bucket(bool takes_new, struct err *e)
{
	json_auto_t *cards = documents_read(CARDS, e), *chunks = json_object(),
		    *builds = json_object(), *days = json_object();
	struct sweep sweep = { takes_new ? INT64_MAX : now_ms() / DAY_MS - 1, cards, chunks, builds,
			       days };

	if (!cards || find_needed_builds(&sweep, e) < 0 || sift(&sweep, DEEDS, is_forfeit, e) < 0 ||
	    sift(&sweep, SHELF_TEMPLATES, NULL, e) < 0)
		return NULL;

	const int build_count = sift(&sweep, SHELF_BUILDS, is_deleted_build, e);
	const int chunk_count = build_count < 0 ? -1 : sweep_chunks(&sweep, e);
	const int node_count = chunk_count < 0 ? -1 : sift(&sweep, CARDS, is_long_lost, e);
	return node_count < 0 ? NULL :
				json_pack("{si si si}", "chunks", chunk_count, "builds",
					  build_count, "nodes", node_count);
}
