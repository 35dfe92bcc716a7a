/* The values that take their placeholders' place in requests. A set of them is a bit for each. */
#pragma once

#include <jansson.h>

#include "egress/secret_mask.h"
#include "proto/rule.h"

struct secrets {
	struct secret {
		struct secret_rule rule;
		char *placeholder; /* NULL: it is the value of the header that its rule names */
		const char *value;
	} all[SECRETS_MAX];
	size_t count;
	struct needles needles;
	json_t *headers;
};

/* Takes each NAME@HOST's value from the environment. */
must_check int secrets_load(struct secrets *secrets, json_t *strings, struct err *e);
/* Adds objects with "host", "name", "value", and the texts to "mask". */
must_check int secrets_load_headers(struct secrets *secrets, json_t *headers, struct err *e);
void secrets_free(struct secrets *secrets);

/* Of the headers, only those of the narrowest host that matches. */
uint64_t secrets_for(const struct secrets *secrets, const struct target *target);

/*
 * Appends a header's value, with the secrets of @set in it, also within Basic credentials. Returns
 * those that it used. It stops early once @to is longer than @max.
 */
uint64_t secrets_fill_in(const struct secrets *secrets, uint64_t set, const char *value,
			 struct buffer *to, size_t max);

/* Whether one of @set takes the place of the header @name. */
bool secrets_replace_header(const struct secrets *secrets, uint64_t set, const char *name);
/* Appends the lines of those that are headers, and returns them. */
uint64_t secrets_add_headers(const struct secrets *secrets, uint64_t set, struct buffer *to);
