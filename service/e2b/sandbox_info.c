#include "service/e2b/sandbox_info.h"

#include "base/net/percent.h"
#include "service/core/guest_activity.h"
#include "service/e2b/pagination.h"

#define ENVD_VERSION "0.6.4" /* the SDKs choose features by this */
#define FRESH_MS 1000

static json_t *describe_basics(const struct instance *inst)
{
	return json_pack("{ss sO sO* ss ss si si}", "sandboxID", inst->id, "templateID",
			 json_object_get(inst->metadata, "templateID"), "alias",
			 json_object_get(inst->metadata, "alias"), "clientID", "wick",
			 "envdVersion", ENVD_VERSION, "cpuCount", inst->size.cpus, "memoryMB",
			 inst->size.memory_mib);
}

static json_t *describe_token(const struct request *req, const struct instance *inst,
			      const char *purpose)
{
	char token[TOKEN_SIZE];

	return json_string(token_make(token, purpose, inst->id, inst->tenant, req->credential));
}

static json_t *with_access(json_t *json, const struct request *req, const struct instance *inst)
{
	json_object_set_new(json, "domain", json_string(req->server->domain));
	json_object_set_new(json, "envdAccessToken", describe_token(req, inst, ACCESS_TOKEN));
	return json;
}

json_t *describe_handle(const struct request *req, struct instance *inst)
{
	json_t *json = with_access(describe_basics(inst), req, inst);

	json_object_set_new(json, "trafficAccessToken", describe_token(req, inst, TRAFFIC_TOKEN));
	return json;
}

static json_t *describe_listed(struct instance *inst, const struct instance_state *state)
{
	json_t *json = describe_basics(inst);

	json_object_update_new(
		json,
		json_pack("{so so si ss sO* s[] sn sn}", "startedAt", json_time(state->started_ms),
			  "endAt", json_time(state->ends_ms), "diskSizeMB", inst->size.disk_mib,
			  "state", state->is_paused ? "paused" : "running", "metadata",
			  json_object_get(inst->metadata, "metadata"), "volumeMounts",
			  "pausedRetentionSeconds", "expiresAt"));
	return json;
}

json_t *describe_detail(const struct request *req, struct instance *inst)
{
	scoped_instance_state state = instance_state(inst);
	json_t *json = with_access(describe_listed(inst, &state), req, inst);
	json_t *network = json_copy(json_object_get(state.secrets, "network"));

	json_object_set(json, "allowInternetAccess",
			json_object_get(network, "allow_internet_access"));
	json_object_del(network, "allow_internet_access");
	json_object_update_missing_new(network, json_pack("{sb}", "allowPublicTraffic", false));
	json_object_set_new(json, "network", network);
	json_object_set(json, "lifecycle", json_object_get(inst->metadata, "lifecycle"));
	return json;
}

json_t *describe_snapshot(json_t *row)
{
	const char *name = text_or_null_at(row, "name");
	json_t *full = json_sprintf("%s:%s", name ?: text_at(row, "template"), text_at(row, "tag"));

	return json_pack("{so so}", "snapshotID", full, "names",
			 name ? json_pack("[O]", full) : json_array());
}

struct filter {
	struct page page;
	const char *tenant, *states, *template;
	json_t *metadata;
	json_int_t started_after;
};

/* The SDKs encode each side twice, within the query's own encoding. */
static json_t *parse_metadata(const char *text)
{
	scoped_heap char *copy = xstrdup(text ?: "");
	json_t *wanted = json_object();

	for (char *rest = copy, *value; (value = strsep(&rest, "&"));) {
		char *key = strsep(&value, "=");

		for (int round = 0; value && round < 2; round++) {
			percent_decode(key);
			percent_decode(value);
		}
		if (value)
			json_object_set_new_nocheck(wanted, key, json_string_nocheck(value));
	}
	return wanted;
}

static int compare(json_int_t time, const char *id, const struct instance *inst)
{
	if (time == inst->state.started_ms)
		return strcmp(id, inst->id);
	return time < inst->state.started_ms ? -1 : 1;
}

static int compare_instances(const void *a, const void *b, void *is_ascending)
{
	const struct instance *first = *(struct instance *const *)a;

	return (*(bool *)is_ascending ? 1 : -1) *
	       compare(first->state.started_ms, first->id, *(struct instance *const *)b);
}

static bool passes_filter(struct instance *inst, void *context)
{
	const struct filter *filter = context;
	const int order = compare(filter->page.time, filter->page.id, inst);
	const char *key;
	json_t *value;

	if (strcmp(inst->tenant, filter->tenant) != 0 ||
	    (filter->page.is_ascending ? order >= 0 : order <= 0) ||
	    inst->state.started_ms < filter->started_after ||
	    !strstr(filter->states, inst->state.is_paused ? "paused" : "running") ||
	    (filter->template &&
	     strcmp(filter->template, text_at(inst->metadata, "templateID")) != 0 &&
	     strcmp(filter->template, text_at(inst->metadata, "alias")) != 0))
		return false;
	json_object_foreach(filter->metadata, key, value) {
		if (!json_equal(value,
				json_object_get(json_object_get(inst->metadata, "metadata"), key)))
			return false;
	}
	return true;
}

int route_list_sandboxes(struct request *req, struct err *e)
{
	json_auto_t *metadata = parse_metadata(request_query(req, "metadata"));
	const char *after = request_query(req, "startedAfter");
	struct filter filter = { .tenant = req->tenant,
				 .states = request_query(req, "state") ?: "running,paused",
				 .template = request_query(req, "template"),
				 .metadata = metadata };

	if (page_begin(&filter.page, req, e) < 0)
		return -1;
	if (after && !time_parse(after, &filter.started_after))
		return fail_as(
			e, ERR_INVALID,
			"'startedAfter' is invalid; give a time such as 2026-01-31T12:00:00Z");

	scoped_instances found = instances_select(req->service, passes_filter, &filter);
	const size_t shown = min_u64(found.count, filter.page.limit);
	json_t *list = json_array();

	if (found.count)
		qsort_r(found.items, found.count, sizeof(void *), compare_instances,
			&filter.page.is_ascending);
	for (size_t i = 0; i < shown; i++) {
		scoped_instance_state state = instance_state(found.items[i]);

		json_array_append_new(list, describe_listed(found.items[i], &state));
		if (i + 1 == shown && shown < found.count)
			page_continue(req, state.started_ms, found.items[i]->id);
	}
	return reply_json(req, 200, list);
}

static json_t *describe_sample(const struct instance *inst, const struct sample *last,
			       const struct sample *sample)
{
	const struct agent_stats *now = &sample->stats;
	const uint64_t all = now->all_ticks - last->stats.all_ticks;
	const uint64_t busy = min_u64(now->busy_ticks - last->stats.busy_ticks, all);

	return json_pack("{so sI si sf sI sI sI sI sI}", "timestamp", json_time(sample->time_ms),
			 "timestampUnix", sample->time_ms / 1000, "cpuCount", inst->size.cpus,
			 "cpuUsedPct", all ? 100.0 * (double)busy / (double)all : 0.0, "memUsed",
			 (json_int_t)now->memory_used, "memTotal", (json_int_t)now->memory,
			 "memCache", (json_int_t)now->memory_cached, "diskUsed",
			 (json_int_t)now->disk_used, "diskTotal", (json_int_t)now->disk);
}

static bool has_fresh_sample(struct instance *inst)
{
	scoped_lock(&inst->service->lock);
	return inst->samples.len &&
	       ((struct sample *)(inst->samples.bytes + inst->samples.len))[-1].time_ms + FRESH_MS >
		       now_ms();
}

int route_sandbox_metrics(struct request *req, struct err *e)
{
	struct instance *inst = req->instance;
	uint64_t start = 0, end = INT64_MAX;

	if (request_query_number(req, "start", INT64_MAX, &start, e) < 0 ||
	    request_query_number(req, "end", INT64_MAX, &end, e) < 0)
		return -1;
	if (!has_fresh_sample(inst))
		activity_sample(inst);

	scoped_lock(&inst->service->lock);
	const struct sample *samples = (struct sample *)inst->samples.bytes;
	json_t *list = json_array();
	for (size_t i = 0; i < inst->samples.len / sizeof(*samples); i++) {
		const uint64_t second = samples[i].time_ms / 1000;

		if (second >= start && second <= end)
			json_array_append_new(list, describe_sample(inst, &samples[i - (i > 0)],
								    &samples[i]));
	}
	return reply_json(req, 200, list);
}
