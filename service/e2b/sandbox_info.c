#include "service/e2b/sandbox_info.h"

#include "base/percent.h"
#include "service/core/housekeeper.h"
#include "service/e2b/access_tokens.h"
#include "service/e2b/pagination.h"

#define ENVD_VERSION "0.6.4" /* whose features we have, and by which the SDKs go */
#define FRESH_MS 1000

static json_t *describe_basics(const struct box *box)
{
	return json_pack("{ss sO sO* ss ss si si}", "sandboxID", box->id, "templateID",
			 json_object_get(box->facts, "templateID"), "alias",
			 json_object_get(box->facts, "alias"), "clientID", "wick", "envdVersion",
			 ENVD_VERSION, "cpuCount", box->size.cpus, "memoryMB",
			 box->size.memory_mib);
}

static json_t *describe_token(const struct call *call, const struct box *box, const char *purpose)
{
	char token[TOKEN_SIZE];

	return json_string(token_make(token, purpose, box->id, box->tenant, call->credential));
}

static json_t *with_access(json_t *json, const struct call *call, const struct box *box)
{
	json_object_set_new(json, "domain", json_string(settings.domain));
	json_object_set_new(json, "envdAccessToken", describe_token(call, box, ACCESS_TOKEN));
	return json;
}

json_t *describe_handle(const struct call *call, struct box *box)
{
	json_t *json = with_access(describe_basics(box), call, box);

	json_object_set_new(json, "trafficAccessToken", describe_token(call, box, TRAFFIC_TOKEN));
	return json;
}

static json_t *describe_listed(struct box *box, const struct box_view *view)
{
	json_t *json = describe_basics(box);

	json_object_update_new(json,
			       json_pack("{so so si ss sO* s[] sn sn}", "startedAt",
					 json_time(view->started_ms), "endAt",
					 json_time(view->ends_ms), "diskSizeMB", box->size.disk_mib,
					 "state", view->is_paused ? "paused" : "running",
					 "metadata", json_object_get(box->facts, "metadata"),
					 "volumeMounts", "pausedRetentionSeconds", "expiresAt"));
	return json;
}

json_t *describe_detail(const struct call *call, struct box *box)
{
	scoped_view view = box_view(box);
	json_t *json = with_access(describe_listed(box, &view), call, box);
	json_t *network = json_copy(json_object_get(view.private, "network"));

	json_object_set(json, "allowInternetAccess",
			json_object_get(network, "allow_internet_access"));
	json_object_del(network, "allow_internet_access");
	json_object_update_missing_new(network, json_pack("{sb}", "allowPublicTraffic", false));
	json_object_set_new(json, "network", network);
	json_object_set(json, "lifecycle", json_object_get(box->facts, "lifecycle"));
	return json;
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

static int compare(json_int_t time, const char *id, const struct box *box)
{
	return time != box->now.started_ms ? (time < box->now.started_ms ? -1 : 1) :
					     strcmp(id, box->id);
}

static int compare_boxes(const void *a, const void *b, void *is_ascending)
{
	const struct box *first = *(struct box *const *)a;

	return (*(bool *)is_ascending ? 1 : -1) *
	       compare(first->now.started_ms, first->id, *(struct box *const *)b);
}

static bool passes(struct box *box, void *context)
{
	const struct filter *filter = context;
	const int order = compare(filter->page.time, filter->page.id, box);
	const char *key;
	json_t *value;

	if (strcmp(box->tenant, filter->tenant) != 0 ||
	    (filter->page.is_ascending ? order >= 0 : order <= 0) ||
	    box->now.started_ms < filter->started_after ||
	    !strstr(filter->states, box->now.is_paused ? "paused" : "running") ||
	    (filter->template && strcmp(filter->template, text_at(box->facts, "templateID")) != 0 &&
	     strcmp(filter->template, text_at(box->facts, "alias")) != 0))
		return false;
	json_object_foreach(filter->metadata, key, value) {
		if (!json_equal(value,
				json_object_get(json_object_get(box->facts, "metadata"), key)))
			return false;
	}
	return true;
}

int describe_list(struct call *call, struct err *e)
{
	json_auto_t *metadata = parse_metadata(call_query(call, "metadata"));
	const char *after = call_query(call, "startedAfter");
	struct filter filter = { .tenant = call->tenant,
				 .states = call_query(call, "state") ?: "running,paused",
				 .template = call_query(call, "template"),
				 .metadata = metadata };

	if (page_begin(&filter.page, call, e) < 0)
		return -1;
	if (after && !time_parse(after, &filter.started_after))
		return refuse(
			e, 400,
			"'startedAfter' is invalid; give a time such as 2026-01-31T12:00:00Z");

	scoped_boxes found = boxes_select(passes, &filter);
	struct box **boxes = (struct box **)found.bytes;
	const size_t count = found.len / sizeof(struct box *),
		     shown = min_u64(count, filter.page.limit);
	json_t *list = json_array();

	if (count)
		qsort_r(boxes, count, sizeof(struct box *), compare_boxes,
			&filter.page.is_ascending);
	for (size_t i = 0; i < shown; i++) {
		scoped_view view = box_view(boxes[i]);

		json_array_append_new(list, describe_listed(boxes[i], &view));
		if (i + 1 == shown && shown < count)
			page_continue(call, view.started_ms, boxes[i]->id);
	}
	return reply_json(call, 200, list);
}

static json_t *describe_sample(const struct box *box, const struct sample *last,
			       const struct sample *sample)
{
	const struct agent_stats *now = &sample->stats;
	const uint64_t all = now->all_ticks - last->stats.all_ticks;
	const uint64_t busy = min_u64(now->busy_ticks - last->stats.busy_ticks, all);

	return json_pack("{so sI si sf sI sI sI sI sI}", "timestamp", json_time(sample->time_ms),
			 "timestampUnix", sample->time_ms / 1000, "cpuCount", box->size.cpus,
			 "cpuUsedPct", all ? 100.0 * (double)busy / (double)all : 0.0, "memUsed",
			 (json_int_t)now->memory_used, "memTotal", (json_int_t)now->memory,
			 "memCache", (json_int_t)now->memory_cached, "diskUsed",
			 (json_int_t)now->disk_used, "diskTotal", (json_int_t)now->disk);
}

static bool has_fresh_sample(struct box *box)
{
	hold(&box_lock);
	return box->samples.len &&
	       ((struct sample *)(box->samples.bytes + box->samples.len))[-1].time_ms + FRESH_MS >
		       now_ms();
}

int describe_metrics(struct call *call, struct err *e)
{
	struct box *box = call->box;
	uint64_t start = 0, end = INT64_MAX;

	if (call_query_number(call, "start", INT64_MAX, &start, e) < 0 ||
	    call_query_number(call, "end", INT64_MAX, &end, e) < 0)
		return -1;
	if (!has_fresh_sample(box))
		housekeeper_sample(box);

	hold(&box_lock);
	const struct sample *samples = (struct sample *)box->samples.bytes;
	json_t *list = json_array();
	for (size_t i = 0; i < box->samples.len / sizeof(*samples); i++) {
		const uint64_t second = samples[i].time_ms / 1000;

		if (second >= start && second <= end)
			json_array_append_new(list, describe_sample(box, &samples[i - (i > 0)],
								    &samples[i]));
	}
	return reply_json(call, 200, list);
}
