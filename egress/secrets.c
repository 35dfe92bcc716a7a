#include "egress/secrets.h"

#include <string.h>

#include "egress/base64.h"

#define BASIC "Basic "

_Static_assert(SECRETS_MAX <= 64, "a set is a word");

int secrets_load(struct secrets *secrets, json_t *texts, struct err *e)
{
	for (size_t i = 0; i < min_u64(json_array_size(texts), SECRETS_MAX); i++) {
		struct secret *secret = &secrets->all[i];

		if (secret_rule_parse(&secret->rule,
				      json_string_value(json_array_get(texts, i)) ?: "", e) < 0)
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

void secrets_free(struct secrets *secrets)
{
	while (secrets->count)
		free(secrets->all[--secrets->count].placeholder);
	needles_free(&secrets->needles);
}

uint64_t secrets_for(const struct secrets *secrets, const struct target *target)
{
	uint64_t set = 0;

	for (size_t i = 0; i < secrets->count; i++)
		set |= pattern_matches(&secrets->all[i].rule.pattern, target) ? BIT(i) : 0;
	return set;
}

static const struct secret *secret_at(const struct secrets *secrets, uint64_t set, const char *text,
				      size_t len)
{
	for (; set; set &= set - 1) {
		const struct secret *secret = &secrets->all[__builtin_ctzll(set)];

		if (*text == *secret->placeholder && len >= strlen(secret->placeholder) &&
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

/* Appends nothing unless it has used a secret. */
static uint64_t replace_in_basic(const struct secrets *secrets, uint64_t set, const char *encoded,
				 struct buffer *to, size_t max)
{
	scoped_heap char *plain = xzalloc(strlen(encoded));
	scoped_buffer filled = { 0 };
	size_t len;

	if (sodium_base642bin((uint8_t *)plain, strlen(encoded), encoded, strlen(encoded), " =",
			      &len, NULL, sodium_base64_VARIANT_ORIGINAL_NO_PADDING) < 0)
		return 0;

	const uint64_t used = replace(secrets, set, plain, len, &filled, max);
	if (used) {
		scoped_heap char *again = base64_encode(filled.bytes, filled.len);

		buffer_printf(to, BASIC "%s", again);
	}
	return used;
}

uint64_t secrets_fill_in(const struct secrets *secrets, uint64_t set, const char *value,
			 struct buffer *to, size_t max)
{
	const uint64_t used = strncasecmp(value, BASIC, strlen(BASIC)) == 0 ?
				      replace_in_basic(secrets, set, value + strlen(BASIC), to,
						       max) :
				      0;

	return used ?: replace(secrets, set, value, strlen(value), to, max);
}
