/* Pagination of lists that are ordered by a time and an id. */
#pragma once

#include "service/http/request.h"

struct page {
	uint64_t limit;
	bool is_ascending;
	/* The last item of the previous page; for the first page, the far end of time. */
	json_int_t time;
	const char *id;
};

/* Reads the query's "limit", "nextToken" and "order". */
must_check int page_begin(struct page *page, const struct request *req, struct err *e);
/* Tells the client that more follows this item. */
void page_continue(struct request *req, json_int_t time, const char *id);
/*
 * Replies with @rows, newest first, which have "created" and "id". One row over the limit means
 * that more follow. Returns -1 for a NULL @rows.
 */
int page_reply(struct request *req, const struct page *page, json_t *rows,
	       json_t *(*describe)(json_t *row), struct err *e);
