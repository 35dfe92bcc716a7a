/* Reads the audit trail, and limits its size. docs/audit.md describes the lines. */
#pragma once

#include <stdio.h>

#include "base/err.h"

#define AUDIT_LIMIT_MAX_MIB (1024 * 1024)
#define AUDIT_TIME_SIZE sizeof("2000-01-01T00:00:00.000000Z")

void audit_format_time(char text[AUDIT_TIME_SIZE], uint64_t unix_ns);

/* NULL, or an empty list, asks for any. The lists end with NULL. */
struct audit_query {
	const char *sandbox;
	char *const *events, *const *labels;
	const char *since; /* an age such as 15m, or the start of a time in UTC */
	bool follows;	   /* goes on with new lines, until nobody reads @to any more */
};

must_check int audit_print(const struct audit_query *query, FILE *to, struct err *e);

struct audit_usage {
	uint64_t counted, exempt; /* the latter are the bytes from before there was a limit */
	uint64_t max_bytes;
};

/* Unless @new_mib is 0, it first sets the limit, and drops what does not fit. */
must_check int audit_measure(uint32_t new_mib, struct audit_usage *usage, struct err *e);
