/* Parses a command line as Firecracker does: "--flag VALUE", with no '=' and no abbreviations. */
#pragma once

#include "base/err.h"

/* A flag takes a value if it has @value, @number or @add. Only one with @add may be repeated. */
struct flag {
	const char *name;
	const char **value;
	uint64_t *number, max;
	int (*add)(void *context, const char *value, struct err *e);
	bool *is_set;
	bool is_unsupported; /* Firecracker has it, and Wick refuses it by name */
	bool is_seen;
};

/* Returns the arguments after "--", or NULL on failure. A zeroed entry ends @flags. */
char **flags_parse(struct flag *flags, char **argv, void *context, struct err *e);
/* Whether @name stands anywhere before "--", even on a line that is otherwise wrong. */
bool flags_contain(char **argv, const char *name);
/* Checks the value of --id. */
must_check int flags_check_id(const char *id, struct err *e);
