#include "egress/secrets.h"

#include <stdio.h>
#include <string.h>

#include "base/base64.h"
#include "base/json.h"

#define BASIC "Basic "

_Static_assert(SECRETS_MAX <= 64, "a set of secrets is a uint64_t");

static int load_placeholders(struct secrets *secrets, json_t *strings, struct err *e)
{
	for (size_t i = 0; i < min_u64(json_array_size(strings), SECRETS_MAX); i++) {
		struct secret *secret = &secrets->all[i];

		if (secret_rule_parse(&secret->rule, text_in(strings, i), e) < 0)
			return -1;
		secret->value = getenv(secret->rule.name);
		if (!secret->value || strlen(secret->value) < SECRET_VALUE_MIN)
			return fail(e, "the secret %s has no value", secret->rule.name);
		secret->placeholder = xasprintf(PLACEHOLDER_FORMAT, secret->rule.name);
		needles_add(&secrets->needles, secret->value);
		secrets->count++;
	}
	return 0;
}

static int load_headers(struct secrets *secrets, json_t *headers, struct err *e)
{
	for (size_t i = 0; i < json_array_size(headers) && secrets->count < SECRETS_MAX; i++) {
		struct secret *secret = &secrets->all[secrets->count];
		const char *host, *name, *value;
		json_t *masked;

		if (json_unpack(json_array_get(headers, i), "{ss ss ss so}", "host", &host, "name",
				&name, "value", &value, "mask", &masked) < 0)
			return fail(e, "a header's rule is malformed");
		if (pattern_parse(&secret->rule.pattern, host, e) < 0)
			return -1;
		secret->value = xstrdup(value);
		(void)snprintf(secret->rule.name, sizeof(secret->rule.name), "%s", name);
		for (size_t k = 0; k < json_array_size(masked); k++)
			needles_add(&secrets->needles,
				    json_string_value(json_array_get(masked, k)));
		secrets->count++;
	}
	return 0;
}

int secrets_load(struct secrets *secrets, json_t *network, struct err *e)
{
	if (load_placeholders(secrets, json_object_get(network, "secrets"), e) < 0)
		return -1;
	return load_headers(secrets, json_object_get(network, "headers"), e);
}

uint64_t secrets_for(const struct secrets *secrets, const struct target *target)
{
	uint64_t set = 0, headers = 0;
	size_t best = 0;

	for (size_t i = 0; i < secrets->count; i++) {
		const struct pattern *pattern = &secrets->all[i].rule.pattern;
		const size_t rank = pattern->kind == PATTERN_NAME ? SIZE_MAX :
								    strlen(pattern->name);

		if (!pattern_matches(pattern, target))
			continue;
		if (secrets->all[i].placeholder) {
			set |= BIT(i);
		} else if (rank >= best) {
			headers = (rank == best ? headers : 0) | BIT(i);
			best = rank;
		}
	}
	return set | headers;
}

bool secrets_replace_header(const struct secrets *secrets, uint64_t set, const char *name)
{
	for (; set; set &= set - 1) {
		const struct secret *secret = &secrets->all[__builtin_ctzll(set)];

		if (!secret->placeholder && strcasecmp(secret->rule.name, name) == 0)
			return true;
	}
	return false;
}

uint64_t secrets_add_headers(const struct secrets *secrets, uint64_t set, struct buffer *to)
{
	uint64_t used = 0;

	for (; set; set &= set - 1) {
		const struct secret *secret = &secrets->all[__builtin_ctzll(set)];

		if (secret->placeholder)
			continue;
		buffer_printf(to, "%s: %s\r\n", secret->rule.name, secret->value);
		used |= BIT(secret - secrets->all);
	}
	return used;
}

static const struct secret *secret_at(const struct secrets *secrets, uint64_t set, const char *text,
				      size_t len)
{
	for (; set; set &= set - 1) {
		const struct secret *secret = &secrets->all[__builtin_ctzll(set)];

		if (secret->placeholder && *text == *secret->placeholder &&
		    len >= strlen(secret->placeholder) &&
		    memcmp(text, secret->placeholder, strlen(secret->placeholder)) == 0)
			return secret;
	}
	return NULL;
}

static uint64_t replace(const struct secrets *secrets, uint64_t set, const char *text, size_t len,
			struct buffer *to, size_t max)
{
	uint64_t used = 0;

	for (size_t at = 0; at < len && to->len <= max;) {
		const struct secret *secret = secret_at(secrets, set, text + at, len - at);

		if (secret) {
			buffer_append(to, secret->value, strlen(secret->value));
			at += strlen(secret->placeholder);
			used |= BIT(secret - secrets->all);
		} else {
			buffer_append_u8(to, text[at++]);
		}
	}
	return used;
}

/* Appends nothing unless @value is Basic credentials that contain a placeholder. */
static uint64_t replace_in_basic(const struct secrets *secrets, uint64_t set, const char *value,
				 struct buffer *to, size_t max)
{
	scoped_buffer plain = { 0 }, filled = { 0 };

	if (strncasecmp(value, BASIC, strlen(BASIC)) != 0 ||
	    !base64_decode(value + strlen(BASIC), &plain))
		return 0;

	const uint64_t used = replace(secrets, set, (char *)plain.bytes, plain.len, &filled, max);
	if (used) {
		scoped_heap char *encoded = base64_encode(filled.bytes, filled.len);

		buffer_printf(to, BASIC "%s", encoded);
	}
	return used;
}

uint64_t secrets_substitute(const struct secrets *secrets, uint64_t set, const char *value,
			    struct buffer *to, size_t max)
{
	const uint64_t used = replace_in_basic(secrets, set, value, to, max);

	return used ?: replace(secrets, set, value, strlen(value), to, max);
}
