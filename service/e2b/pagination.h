/* Lists that come a page at a time, in the order of a time and an id. */
#pragma once

#include "service/http/request.h"

struct page {
	uint64_t limit;
	bool is_ascending;
	/* The last item of the page before; or the far end of time. */
	json_int_t time;
	const char *id;
};

/* From the query's "limit", "nextToken" and "order". */
must_check int page_begin(struct page *page, const struct request *req, struct err *e);
/* Tells the client that more follows this item. */
void page_continue(struct request *req, json_int_t time, const char *id);
/* Answers with @rows, which have "created" and "id", and one over the limit if there are more. */
int page_reply(struct request *req, const struct page *page, json_t *rows,
	       json_t *(*describe)(json_t *row));
