/* Firecracker's API, and Wick's additions to it. */
#pragma once

#include "api/call.h"

struct route {
	enum http_method method;
	enum phase phase;
	const char *path; /* a final '/' is followed by an id */
	const struct schema *schema;
	int (*handle)(struct call *call);
	const char *action;
	struct metric *calls, *refusals;
	bool body_is_optional;
	bool body_is_data; /* any JSON value, which may be secret */
};

/* The first match wins, so a longer path stands before one that it begins with. */
extern const struct route routes[];
extern const size_t route_count;
