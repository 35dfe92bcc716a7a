#include "service/fleet/gateway/fan_out.h"

#include "sandbox/exec/result.h"
#include "service/e2b/pagination.h"
#include "service/fleet/gateway/relay.h"
#include "service/fleet/membership.h"
#include "service/parallel.h"

#define ASKERS 32
#define REFRESH_TIMEOUT_NS (10 * NS_PER_S)

struct fan_out {
	const struct request *req;
	json_t *nodes;
	struct page page;

	pthread_mutex_t lock;
	json_t *found;	/* by id, since one that has just moved may be on two nodes */
	json_t *silent; /* addresses */
	bool has_more;
};

static int ask_for_page(void *context, size_t index, struct err *e)
{
	struct fan_out *fan_out = context;
	json_t *node = json_array_get(fan_out->nodes, index), *item;
	json_auto_t *items = NULL;
	bool has_more;
	const int outcome = relay_ask(fan_out->req, node, &items, &has_more, e);
	size_t i;

	if (outcome < 0)
		return -1;

	scoped_lock(&fan_out->lock);
	if (!items)
		json_array_append(fan_out->silent, json_object_get(node, "address"));
	json_array_foreach(items, i, item)
		json_object_set(fan_out->found, text_at(item, "sandboxID"), item);
	fan_out->has_more |= has_more;
	return 0;
}

/* The times have one form, so their texts are in their order. */
static int compare_items(const void *first, const void *second, void *page)
{
	json_t *a = *(json_t *const *)first, *b = *(json_t *const *)second;
	const int order = strcmp(text_at(a, "startedAt"), text_at(b, "startedAt")) ?:
				  strcmp(text_at(a, "sandboxID"), text_at(b, "sandboxID"));

	return ((struct page *)page)->is_ascending ? order : -order;
}

static int reply_with_page(struct request *req, struct fan_out *fan_out)
{
	scoped_heap json_t **items =
		xzalloc((json_object_size(fan_out->found) + 1) * sizeof(json_t *));
	json_t *list = json_array(), *item;
	size_t count = 0;
	const char *id;
	json_int_t time;

	json_object_foreach(fan_out->found, id, item)
		items[count++] = item;
	qsort_r(items, count, sizeof(json_t *), compare_items, &fan_out->page);
	for (size_t i = 0; i < min_u64(count, fan_out->page.limit); i++)
		json_array_append(list, items[i]);

	json_t *last = json_array_get(list, json_array_size(list) - 1);
	if ((fan_out->has_more || count > fan_out->page.limit) &&
	    time_parse(text_at(last, "startedAt"), &time))
		page_continue(req, time, text_at(last, "sandboxID"));
	for (size_t i = 0; i < json_array_size(fan_out->silent); i++)
		reply_header(req, "Wick-Silent-Node", "%s", text_in(fan_out->silent, i));
	return reply_json(req, 200, list);
}

/* One node that restarts must not end listing for the whole fleet. */
int fan_out_list(struct request *req, struct err *e)
{
	json_auto_t *silent = json_array(), *nodes = membership_all(silent), *found = json_object();
	struct fan_out fan_out = { .req = req,
				   .nodes = nodes,
				   .page = { 0 },
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .found = found,
				   .silent = silent };

	if (!json_array_size(nodes)) {
		json_auto_t *any = membership_choose("", NULL, e);

		return any ? fail_as(e, ERR_UNAVAILABLE,
				     "the first node has only just come; try again") :
			     -1;
	}
	if (page_begin(&fan_out.page, req, e) < 0 ||
	    parallel_for(json_array_size(nodes), ASKERS, ask_for_page, &fan_out, e) < 0)
		return -1;
	return reply_with_page(req, &fan_out);
}

struct refresh {
	json_t *nodes;
	const char *path;
	pthread_mutex_t lock;
	json_t *failures;
};

static int refresh_one(void *context, size_t index, struct err *e)
{
	struct refresh *refresh = context;
	json_auto_t *answer = peer_request(json_array_get(refresh->nodes, index), "POST",
					   refresh->path, REFRESH_TIMEOUT_NS, e);

	scoped_lock(&refresh->lock);
	if (!answer)
		json_array_append_new(refresh->failures, json_printable(e->text));
	return 0;
}

json_t *fan_out_refresh(json_t *nodes, const char *tenant)
{
	scoped_heap char *path = xasprintf("/tenants/%s/refresh", tenant);
	struct refresh refresh = { .nodes = nodes,
				   .path = path,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .failures = json_array() };
	struct err ignored;

	(void)!parallel_for(json_array_size(nodes), ASKERS, refresh_one, &refresh, &ignored);
	return refresh.failures;
}
