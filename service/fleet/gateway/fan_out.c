#include "service/fleet/gateway/fan_out.h"

#include "service/e2b/pagination.h"
#include "service/fleet/gateway/relay.h"
#include "service/fleet/placement.h"
#include "service/parallel.h"

#define REQUESTS_AT_ONCE 32
#define REFRESH_TIMEOUT_NS (10 * NS_PER_S)

/* The times all have one format, so their strings sort in their order. */
static int compare_items(const void *first, const void *second, void *page)
{
	json_t *a = *(json_t *const *)first, *b = *(json_t *const *)second;
	const int order = strcmp(text_at(a, "startedAt"), text_at(b, "startedAt")) ?:
				  strcmp(text_at(a, "sandboxID"), text_at(b, "sandboxID"));

	return ((struct page *)page)->is_ascending ? order : -order;
}

static int reply_with_page(struct request *req, struct page *page, json_t *found, bool has_more)
{
	scoped_heap json_t **items = xzalloc(json_object_size(found) * sizeof(json_t *));
	json_t *list = json_array(), *item;
	size_t count = 0;
	const char *id;
	json_int_t time;

	json_object_foreach(found, id, item)
		items[count++] = item;
	qsort_r(items, count, sizeof(json_t *), compare_items, page);
	for (size_t i = 0; i < min_u64(count, page->limit); i++)
		json_array_append(list, items[i]);

	json_t *last = json_array_get(list, json_array_size(list) - 1);
	if ((has_more || count > page->limit) && time_parse(text_at(last, "startedAt"), &time))
		page_continue(req, time, text_at(last, "sandboxID"));
	return reply_json(req, 200, list);
}

/* One node that restarts must not break listing for the whole fleet. */
int fan_out_list(struct request *req, struct err *e)
{
	json_auto_t *silent = json_array(), *nodes = membership_all(silent);
	json_auto_t *found =
		json_object(); /* by id, since a sandbox that moves may be on two nodes */
	bool has_more = false;
	struct page page;

	if (!json_array_size(nodes)) {
		json_auto_t *any = placement_choose("", NULL, e);

		return any ? fail_as(e, ERR_UNAVAILABLE,
				     "the first node has only just come; try again") :
			     -1;
	}
	if (page_begin(&page, req, e) < 0)
		return -1;

	json_auto_t *pages = parallel_map(nodes, REQUESTS_AT_ONCE, relay_fetch_page, req, e);
	if (!pages)
		return -1;
	for (size_t i = 0; i < json_array_size(pages); i++) {
		json_t *items = json_object_get(json_array_get(pages, i), "items"), *item;
		size_t k;

		if (!items)
			json_array_append(silent,
					  json_object_get(json_array_get(nodes, i), "address"));
		json_array_foreach(items, k, item)
			json_object_set(found, text_at(item, "sandboxID"), item);
		has_more |= flag_at(json_array_get(pages, i), "has_more", false);
	}
	for (size_t i = 0; i < json_array_size(silent); i++)
		reply_header(req, "Wick-Silent-Node", "%s", text_in(silent, i));
	return reply_with_page(req, &page, found, has_more);
}

static json_t *refresh_one(const void *path, json_t *node, struct err *e)
{
	json_auto_t *answer = peer_request(node, "POST", path, REFRESH_TIMEOUT_NS, e);

	return answer ? json_null() : json_printable(e->text);
}

json_t *fan_out_refresh(json_t *nodes, const char *tenant)
{
	scoped_heap char *path = xasprintf("/tenants/%s/refresh", tenant);
	struct err ignored;
	json_t *failures = parallel_map(nodes, REQUESTS_AT_ONCE, refresh_one, path, &ignored);

	for (size_t i = json_array_size(failures); i--;) {
		if (json_is_null(json_array_get(failures, i)))
			json_array_remove(failures, i);
	}
	return failures;
}
