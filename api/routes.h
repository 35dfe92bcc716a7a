/* Firecracker's API, and Wick's additions to it. */
#pragma once

#include "api/handlers.h"

struct route {
	enum http_method method;
	enum phase phase;
	const char *path; /* a final '/' is followed by an id */
	const struct schema *schema;
	int (*handle)(struct call *call);
	const char *action;
	struct metric *calls, *refusals;
	bool is_exact; /* or else a misspelt longer path would end up here */
	bool body_is_optional;
	bool body_is_data; /* any JSON value, which may be secret */
};

/* The first match wins, so a longer path stands before one that it begins with. */
extern const struct route routes[];
extern const size_t route_count;

/* Firecracker's, which are refused by name. They have only a method, a path and an action. */
extern const struct route unsupported_routes[];
extern const size_t unsupported_route_count;
