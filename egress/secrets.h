/* Substitutes secrets for their placeholders in requests. A set of secrets is a bit mask. */
#pragma once

#include <jansson.h>

#include "egress/secret_mask.h"
#include "proto/network_rule.h"

struct secrets {
	struct secret {
		struct secret_rule rule;
		char *placeholder; /* NULL for a secret that is sent as the header rule.name */
		const char *value;
	} all[SECRETS_MAX];
	size_t count;
	struct needles needles;
};

/*
 * Loads two lists of a sandbox's "network". "secrets" has NAME@HOST, with the values in the
 * environment. "headers" has objects with "host", "name", "value", and the strings to "mask".
 */
must_check int secrets_load(struct secrets *secrets, json_t *network, struct err *e);

/* Returns the set for @target. Of the headers, it has only those of the narrowest pattern. */
uint64_t secrets_for(const struct secrets *secrets, const struct target *target);

/*
 * Appends a header's value with the secrets of @set substituted, also within Basic credentials.
 * Returns the set that was used. Stops early once @to is longer than @max.
 */
uint64_t secrets_substitute(const struct secrets *secrets, uint64_t set, const char *value,
			    struct buffer *to, size_t max);

/* Whether a secret of @set replaces the header @name. */
bool secrets_replace_header(const struct secrets *secrets, uint64_t set, const char *name);
/* Appends the secrets of @set that are headers, and returns that subset. */
uint64_t secrets_add_headers(const struct secrets *secrets, uint64_t set, struct buffer *to);
