#include "service/e2b/pagination.h"

#define PAGE_MAX 100

int page_begin(struct page *page, const struct request *req, struct err *e)
{
	const char *token = request_query(req, "nextToken") ?: "", *dot = strchrnul(token, '.');
	const bool is_ascending = strcmp(request_query(req, "order") ?: "", "asc") == 0;
	uint64_t time = is_ascending ? 0 : INT64_MAX, limit = 0;

	if (*token && (!*dot || !parse_u64(token, dot - token, INT64_MAX, &time)))
		return fail_as(e, ERR_INVALID,
			       "'nextToken' is invalid; give that of the last page");
	if (request_query_number(req, "limit", INT32_MAX, &limit, e) < 0)
		return -1;
	*page = (struct page){ .limit = min_u64(limit ?: PAGE_MAX, PAGE_MAX),
			       .is_ascending = is_ascending,
			       .time = (json_int_t)time,
			       .id = dot + (*dot != '\0') };
	return 0;
}

void page_continue(struct request *req, json_int_t time, const char *id)
{
	reply_header(req, "X-Next-Token", "%lld.%s", time, id);
}

int page_reply(struct request *req, const struct page *page, json_t *rows,
	       json_t *(*describe)(json_t *row), struct err *e)
{
	json_t *last = json_array_get(rows, page->limit - 1);

	if (!rows)
		return -1;
	if (page->is_ascending)
		return fail_as(e, ERR_INVALID, "Wick does not support 'order' here; leave it out");

	json_t *list = json_array();
	for (size_t i = 0; i < min_u64(json_array_size(rows), page->limit); i++)
		json_array_append_new(list, describe(json_array_get(rows, i)));
	if (json_array_size(rows) > page->limit)
		page_continue(req, number_at(last, "created"), text_at(last, "id"));
	return reply_json(req, 200, list);
}
