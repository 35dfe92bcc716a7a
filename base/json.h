/* Members of JSON objects. One that is absent, or of another type, is zero or empty. */
#pragma once

#include <jansson.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"

static inline json_int_t number_at(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline const char *text_or_null_at(json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static inline const char *text_at(json_t *object, const char *key)
{
	return text_or_null_at(object, key) ?: "";
}

static inline const char *text_in(json_t *array, size_t index)
{
	return json_string_value(json_array_get(array, index)) ?: "";
}

/* A JSON string of any bytes: what is not printable UTF-8 becomes '?'. */
static inline json_t *json_printable(const char *text)
{
	scoped_heap char *copy = xstrdup(text);

	text_sanitize(copy, strlen(copy));
	return json_string(copy);
}

static inline bool flag_at(json_t *object, const char *key, bool otherwise)
{
	json_t *value = json_object_get(object, key);

	return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

/* About what parsing, and a copy or two, will take. Many small values take far more than their
 * text. */
static inline uint64_t json_cost(const uint8_t *text, size_t len)
{
	enum { COPIES = 4, VALUE_COST = 256 };
	uint64_t values = 0;
	bool is_quoted = false;

	for (size_t at = 0; at < len; at++) {
		is_quoted ^= text[at] == '"';
		values += !is_quoted && (text[at] == ',' || text[at] == '{' || text[at] == '[');
		at += text[at] == '\\';
	}
	return COPIES * len + VALUE_COST * values;
}
