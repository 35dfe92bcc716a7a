#include "service/members.h"

#include <inttypes.h>

#define MAP_SIZE_MAX 4096

static bool is_empty(json_t *value)
{
	return json_is_false(value) || (json_is_array(value) && !json_array_size(value)) ||
	       (json_is_object(value) && !json_object_size(value));
}

static bool is_map(json_t *value, const struct member *member)
{
	const char *name;
	json_t *text;
	size_t size = 0;

	json_object_foreach(value, name, text) {
		if (!json_is_string(text) ||
		    (member->kind == MEMBER_ENV && (!*name || strchr(name, '='))))
			return false;
		size += strlen(name) + json_string_length(text) + 1;
	}
	return json_is_object(value) && size <= member->max &&
	       json_object_size(value) <= MAP_SIZE_MAX;
}

static bool fits(json_t *value, const struct member *member)
{
	switch (member->kind) {
	case MEMBER_TEXT:
		return json_is_string(value) && json_string_length(value) <= member->max;
	case MEMBER_NUMBER:
		return json_is_integer(value) && (uint64_t)json_integer_value(value) <= member->max;
	case MEMBER_FLAG:
		return json_is_boolean(value);
	case MEMBER_STRINGS:
		for (size_t i = 0; i < json_array_size(value); i++) {
			if (!json_is_string(json_array_get(value, i)))
				return false;
		}
		__attribute__((fallthrough));
	case MEMBER_LIST:
		return json_is_array(value) && json_array_size(value) <= member->max;
	case MEMBER_MAP:
	case MEMBER_ENV:
		return is_map(value, member);
	case MEMBER_OBJECT:
		return json_is_object(value);
	default:
		return is_empty(value);
	}
}

static int check(json_t *value, const struct member *member, struct err *e)
{
	static const char *const wanted[][2] = {
		[MEMBER_TEXT] = { "a text of at most ", " bytes" },
		[MEMBER_NUMBER] = { "a whole number from 0 to ", "" },
		[MEMBER_FLAG] = { "true or false" },
		[MEMBER_STRINGS] = { "a list of at most ", " texts" },
		[MEMBER_MAP] = { "an object of up to 4096 texts, of at most ", " bytes" },
		[MEMBER_ENV] = { "an object of up to 4096 texts, of at most ",
				 " bytes, with no '=' in a name" },
		[MEMBER_OBJECT] = { "an object" },
		[MEMBER_LIST] = { "a list of at most ", " items" },
	};

	if (!value)
		return member->is_required ?
			       fail_as(e, ERR_INVALID, "'%s' is missing; give it", member->name) :
			       0;
	if (fits(value, member))
		return 0;
	if (member->kind == MEMBER_UNSUPPORTED)
		return fail_as(e, ERR_INVALID, "Wick does not support '%s'; leave it out",
			       member->name);

	const char *const *words = wanted[member->kind];
	if (!words[1])
		return fail_as(e, ERR_INVALID, "'%s' is invalid; give %s", member->name, words[0]);
	return fail_as(e, ERR_INVALID, "'%s' is invalid; give %s%" PRIu64 "%s", member->name,
		       words[0], member->max, words[1]);
}

int members_check(json_t *object, const struct member *known, struct err *e)
{
	const char *name;
	json_t *value;
	void *next;

	if (object && !json_is_object(object))
		return fail_as(e, ERR_INVALID, "an object was expected, with members such as '%s'",
			       known->name);
	json_object_foreach_safe(object, next, name, value) {
		const struct member *member = known;

		while (member->name && strcmp(member->name, name) != 0)
			member++;
		if (json_is_null(value))
			json_object_del(object, name);
		else if (!member->name)
			return fail_as(e, ERR_INVALID,
				       "Wick does not support '%.100s'; leave it out", name);
	}
	for (; known->name; known++) {
		if (check(json_object_get(object, known->name), known, e) < 0)
			return -1;
	}
	return 0;
}

json_t *members_schema(const struct member *known)
{
	static const char *const types[] = { [MEMBER_TEXT] = "string", "integer", "boolean" };
	json_t *properties = json_object(), *required = json_array();

	for (; known->name; known++) {
		json_object_set_new(properties, known->name,
				    json_pack("{ss ss}", "type", types[known->kind], "description",
					      known->about));
		if (known->is_required)
			json_array_append_new(required, json_string(known->name));
	}
	return json_pack("{ss so so}", "type", "object", "properties", properties, "required",
			 required);
}
