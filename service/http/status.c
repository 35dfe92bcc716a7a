#include "service/http/status.h"

/* The last row is for every code that has no row. */
static const struct mapping {
	enum err_code code;
	int status, connect_status;
	const char *connect_code;
} mappings[] = {
	{ ERR_INVALID, 400, 400, "invalid_argument" },
	{ ERR_UNAUTHENTICATED, 401, 401, "unauthenticated" },
	{ ERR_DENIED, 403, 403, "permission_denied" },
	{ ERR_NOT_FOUND, 404, 404, "not_found" },
	{ ERR_CONFLICT, 409, 409, "already_exists" },
	{ ERR_MOVED, 410, 500, "internal" },
	{ ERR_PRECONDITION, 412, 400, "failed_precondition" },
	{ ERR_TOO_LARGE, 413, 400, "invalid_argument" },
	{ ERR_OUT_OF_RANGE, 416, 500, "internal" },
	{ ERR_OVER_QUOTA, 429, 429, "resource_exhausted" },
	{ ERR_CANCELLED, STATUS_CALLER_GONE, STATUS_CALLER_GONE, "canceled" },
	{ ERR_UNSUPPORTED, 501, 501, "unimplemented" },
	{ ERR_UNREACHABLE, 502, 503, "unavailable" },
	{ ERR_UNAVAILABLE, 503, 503, "unavailable" },
	{ ERR_TIMED_OUT, 504, 504, "deadline_exceeded" },
	{ ERR_NO_SPACE, 507, 500, "internal" },
	{ ERR_OTHER, 500, 500, "internal" },
};

static const struct mapping *mapping_of(const struct err *e)
{
	const struct mapping *mapping = mappings;

	while (mapping->code != e->code && mapping->code != ERR_OTHER)
		mapping++;
	return mapping;
}

int http_status_of(const struct err *e)
{
	return mapping_of(e)->status;
}

enum err_code err_code_of_status(json_int_t status)
{
	for (size_t i = 0; i < ARRAY_SIZE(mappings); i++) {
		if (mappings[i].status == status)
			return mappings[i].code;
	}
	return status / 100 == 4 ? ERR_INVALID : ERR_OTHER;
}

const char *connect_code_of(const struct err *e, int *status)
{
	*status = mapping_of(e)->connect_status;
	return mapping_of(e)->connect_code;
}
