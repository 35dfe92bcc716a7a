/* Finds a name's addresses in /etc/hosts, or else through DNS, without any search domain. */
#pragma once

#include "base/loop.h"
#include "proto/host_pattern.h"

#define ADDRESSES_MAX 16

struct lookup_result {
	struct address addresses[ADDRESSES_MAX]; /* IPv4 first */
	size_t count;
	bool is_not_found; /* the name does not exist, as opposed to no answer */
	const char *error; /* if there is no address */
};

struct query {
	struct lookup_result result;
	void (*on_done)(struct query *query);
	struct pending *pending; /* NULL once the result is there */
};

/* Reads the configuration, and opens no file from then on. */
must_check int resolver_start(struct loop *loop, struct err *e);

/* Calls back only if the query is pending on return. */
void resolver_lookup(struct query *query, const struct host *host);
void resolver_cancel(struct query *query);
