/* Finds a name's addresses in /etc/hosts, or else through DNS, without any search domain. */
#pragma once

#include "base/loop.h"
#include "proto/host_pattern.h"

#define ADDRESSES_MAX 16

struct finding {
	struct address addresses[ADDRESSES_MAX]; /* IPv4 first */
	size_t count;
	bool is_unknown; /* and not merely unanswered */
	const char *why_none;
};

struct query {
	struct finding finding;
	void (*answered)(struct query *query);
	struct pending *pending; /* NULL once it has its finding */
};

/* Reads the configuration, and opens no file from then on. */
must_check int resolver_start(struct loop *loop, struct err *e);

/* Calls back only if the query is pending on return. */
void resolver_ask(struct query *query, const struct host *host);
void resolver_cancel(struct query *query);
