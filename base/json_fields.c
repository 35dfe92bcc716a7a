#include "base/json_fields.h"

#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"

#define CHECKED_MAP_SIZE_MAX 4096
#define CHECKED_U64_MAX ((uint64_t)INT64_MAX / 2) /* so that a sum of two cannot overflow */

/* The functions here recurse as deep as the tables nest, which the input cannot influence. */

json_t *json_parse(const void *text, size_t len, struct err *e)
{
	return json_parse_with(text, len, 0, e);
}

json_t *json_parse_with(const void *text, size_t len, size_t flags, struct err *e)
{
	size_t mark = len >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	json_error_t error;

	if (len >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0)) {
		(void)fail(e, "parse JSON: the text is UTF-16; save it as UTF-8");
		return NULL;
	}

	json_t *json = json_loadb((const char *)text + mark, len - mark,
				  JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | flags, &error);
	if (!json)
		(void)fail(e, "parse JSON: line %d, column %d: %s; correct the text there",
			   error.line, error.column, error.text);
	return json;
}

/* Whether @json has the field's type, and is within its bounds. Does not look into containers. */
static bool fits(const struct field *field, json_t *json)
{
	const json_int_t number = json_is_integer(json) ? json_integer_value(json) : -1;

	switch (field->kind) {
	case FIELD_BOOL:
	case FIELD_MAYBE_BOOL:
		return json_is_boolean(json);
	case FIELD_U64:
		return number >= 0;
	case FIELD_U32:
		return number >= field->min && number <= field->max;
	case FIELD_STRING:
		return json_is_string(json) && json_string_length(json) <= field->max;
	case FIELD_LIST:
	case FIELD_STRINGS:
		return json_is_array(json) && json_array_size(json) <= field->max;
	case FIELD_OBJECT:
	case FIELD_STRING_MAP:
		return json_is_object(json);
	default:
		return json_is_null(json);
	}
}

static int parse_string(json_t *json, size_t max, char **out, struct err *e)
{
	if (!fits(&(struct field){ .kind = FIELD_STRING, .max = max }, json))
		return fail(e, "must be a string of at most %zu bytes", max);
	*out = xstrdup(json_string_value(json));
	return 0;
}

static int parse_enum(const struct field *field, json_t *json, unsigned *out, struct err *e)
{
	scoped_buffer choices = { 0 };

	for (unsigned i = 0; field->names[i]; i++) {
		if (json_is_string(json) && strcmp(json_string_value(json), field->names[i]) == 0) {
			*out = i;
			return 0;
		}
	}
	for (unsigned i = 0; field->names[i]; i++)
		buffer_printf(&choices, "%s\"%s\"", i ? " or " : "", field->names[i]);
	return fail(e, "must be %.*s", (int)choices.len, (char *)choices.bytes);
}

static int parse_list(const struct field *field, json_t *json, struct field_list *out,
		      struct err *e)
{
	if (!fits(field, json))
		return fail(e, "must be a list of at most %u items", field->max);

	out->count = json_array_size(json);
	out->items = xzalloc(out->count * field_item_size(field));
	for (size_t i = 0; i < out->count; i++) {
		json_t *value = json_array_get(json, i);
		int result =
			field->kind == FIELD_STRINGS ?
				parse_string(value, FIELD_PATH_MAX, field_item(field, out, i), e) :
				fields_parse(field->schema, value, field_item(field, out, i), e);

		if (result < 0)
			return wrap(e, "item %zu", i);
	}
	return 0;
}

static int parse_string_map(const struct field *field, json_t *json, json_t **out, struct err *e)
{
	bool is_map = json_is_object(json) && json_dumpb(json, NULL, 0, JSON_COMPACT) <= field->max;
	const char *name;
	json_t *value;

	json_object_foreach(json, name, value)
		is_map &= json_is_string(value);
	if (!is_map)
		return fail(e, "must be an object of strings, of at most %u bytes", field->max);
	*out = json_incref(json);
	return 0;
}

static int parse_value(const struct field *field, json_t *json, void *out, struct err *e)
{
	const bool is_valid = fits(field, json);

	switch (field->kind) {
	case FIELD_BOOL:
		*(bool *)out = json_is_true(json);
		return is_valid ? 0 : fail(e, "must be true or false");
	case FIELD_MAYBE_BOOL:
		*(enum maybe_bool *)out = json_is_true(json) ? MAYBE_TRUE : MAYBE_FALSE;
		return is_valid ? 0 : fail(e, "must be true or false");
	case FIELD_U64:
		*(uint64_t *)out = json_integer_value(json);
		return is_valid ? 0 : fail(e, "must be an integer, and not negative");
	case FIELD_U32:
		if (!is_valid)
			return fail(e, "must be an integer from %u to %u", field->min, field->max);
		*(uint32_t *)out = json_integer_value(json);
		return 0;
	case FIELD_STRING:
		return parse_string(json, field->max, out, e);
	case FIELD_ENUM:
		return parse_enum(field, json, out, e);
	case FIELD_OBJECT:
		*(void **)out = xzalloc(field->schema->size);
		return fields_parse(field->schema, json, *(void **)out, e);
	case FIELD_LIST:
	case FIELD_STRINGS:
		return parse_list(field, json, out, e);
	case FIELD_STRING_MAP:
		return parse_string_map(field, json, out, e);
	case FIELD_UNSUPPORTED:
		break;
	}
	return is_valid ? 0 : fail(e, "Wick does not support this; leave it out");
}

static bool has_field(const struct field *field, const char *name)
{
	while (field->name && strcmp(field->name, name) != 0)
		field++;
	return field->name;
}

static int refuse_unknown(const struct schema *schema, const char *name, struct err *e)
{
	scoped_buffer known = { 0 };

	for_each_field(field, schema) {
		if (field->kind != FIELD_UNSUPPORTED)
			buffer_printf(&known, "%s%s", known.len ? ", " : "", field->name);
	}
	return fail(e, "unknown field '%.64s'; the fields are %.*s", name, (int)known.len,
		    (char *)known.bytes);
}

int fields_parse(const struct schema *schema, json_t *json, void *out, struct err *e)
{
	const char *name;
	json_t *value;

	if (!json_is_object(json))
		return fail(e, "must be a JSON object");
	json_object_foreach(json, name, value) {
		if (!schema->ignores_unknown && !has_field(schema->fields, name))
			return refuse_unknown(schema, name, e);
	}
	for_each_field(field, schema) {
		value = json_object_get(json, field->name);
		if (!value && field->required)
			return fail(e, "missing field '%s'; add it", field->name);
		if (!value || (field->nullable && json_is_null(value)))
			continue;
		if (parse_value(field, value, field_member(field, out), e) < 0)
			return wrap(e, "field '%s'", field->name);
	}
	return 0;
}

static bool is_valid_map(const struct field *field, json_t *json)
{
	const char *name;
	json_t *value;
	size_t size = 0;

	json_object_foreach(json, name, value) {
		if (!json_is_string(value) || (field->is_env && (!*name || strchr(name, '='))))
			return false;
		size += strlen(name) + json_string_length(value) + 1;
	}
	return size <= field->max && json_object_size(json) <= CHECKED_MAP_SIZE_MAX;
}

static bool is_valid_in_place(const struct field *field, json_t *json)
{
	/* The SDKs send features that they don't use as false or empty. */
	if (field->kind == FIELD_UNSUPPORTED)
		return json_is_false(json) || (json_is_array(json) && !json_array_size(json)) ||
		       (json_is_object(json) && !json_object_size(json));
	for (size_t i = 0; field->kind == FIELD_STRINGS && i < json_array_size(json); i++) {
		if (!json_is_string(json_array_get(json, i)))
			return false;
	}
	return fits(field, json) && (uint64_t)json_integer_value(json) <= CHECKED_U64_MAX &&
	       (field->kind != FIELD_STRING_MAP || is_valid_map(field, json));
}

static int fail_invalid(const struct field *field, struct err *e)
{
	/* The text before the field's maximum, and any after it. */
	static const char *const wanted[][2] = {
		[FIELD_BOOL] = { "true or false" },
		[FIELD_U64] = { "a whole number from 0 to ", "" },
		[FIELD_U32] = { "a whole number from 0 to ", "" },
		[FIELD_STRING] = { "a text of at most ", " bytes" },
		[FIELD_OBJECT] = { "an object" },
		[FIELD_LIST] = { "a list of at most ", " items" },
		[FIELD_STRINGS] = { "a list of at most ", " strings" },
		[FIELD_STRING_MAP] = { "an object of up to 4096 strings, of at most ", " bytes" },
	};

	if (field->kind == FIELD_UNSUPPORTED)
		return fail_as(e, ERR_INVALID, "Wick does not support '%s'; leave it out",
			       field->name);

	const char *const *text = wanted[field->kind];
	if (!text[1])
		return fail_as(e, ERR_INVALID, "'%s' is invalid; give %s", field->name, text[0]);
	return fail_as(e, ERR_INVALID, "'%s' is invalid; give %s%" PRIu64 "%s%s", field->name,
		       text[0], field->kind == FIELD_U64 ? CHECKED_U64_MAX : field->max, text[1],
		       field->is_env ? ", with no '=' in a name" : "");
}

int fields_check_table(json_t *json, const struct field *fields, struct err *e)
{
	const char *name;
	json_t *value;
	void *next;

	if (json && !json_is_object(json))
		return fail_as(e, ERR_INVALID, "an object was expected, with members such as '%s'",
			       fields->name);
	json_object_foreach_safe(json, next, name, value) {
		if (json_is_null(value))
			json_object_del(json, name);
		else if (!has_field(fields, name))
			return fail_as(e, ERR_INVALID,
				       "Wick does not support '%.100s'; leave it out", name);
	}
	for (const struct field *field = fields; field->name; field++) {
		value = json_object_get(json, field->name);
		if (!value && field->required)
			return fail_as(e, ERR_INVALID, "'%s' is missing; give it", field->name);
		if (value && !is_valid_in_place(field, value))
			return fail_invalid(field, e);
	}
	return 0;
}

json_t *fields_json_schema(const struct field *fields)
{
	static const char *const types[] = { [FIELD_BOOL] = "boolean",
					     [FIELD_U64] = "integer",
					     [FIELD_U32] = "integer",
					     [FIELD_STRING] = "string" };
	json_t *properties = json_object(), *required = json_array();

	for (const struct field *field = fields; field->name; field++) {
		json_object_set_new(properties, field->name,
				    json_pack("{ss ss}", "type", types[field->kind], "description",
					      field->about));
		if (field->required)
			json_array_append_new(required, json_string(field->name));
	}
	return json_pack("{ss so so}", "type", "object", "properties", properties, "required",
			 required);
}

static json_t *print_list(const struct field *field, const struct field_list *list)
{
	json_t *array = json_array();

	for (size_t i = 0; i < list->count; i++) {
		void *in = field_item(field, list, i);

		json_array_append_new(array, field->kind == FIELD_STRINGS ?
						     json_string(*(char **)in) :
						     fields_print(field->schema, in));
	}
	return array;
}

static json_t *print_number(const struct field *field, uint64_t value)
{
	return field->nullable && !value ? json_null() : json_integer((json_int_t)value);
}

static json_t *print_value(const struct field *field, const void *in)
{
	switch (field->kind) {
	case FIELD_BOOL:
		return json_boolean(*(const bool *)in);
	case FIELD_MAYBE_BOOL:
		return *(const enum maybe_bool *)in == MAYBE_ABSENT ?
			       json_null() :
			       json_boolean(*(const enum maybe_bool *)in == MAYBE_TRUE);
	case FIELD_U64:
		return print_number(field, *(const uint64_t *)in);
	case FIELD_U32:
		return print_number(field, *(const uint32_t *)in);
	case FIELD_STRING:
		return *(char *const *)in ? json_string(*(char *const *)in) : json_null();
	case FIELD_ENUM:
		return json_string(field->names[*(const unsigned *)in]);
	case FIELD_OBJECT:
		return field_is_empty(field, in) ? json_null() :
						   fields_print(field->schema, *(void *const *)in);
	case FIELD_LIST:
	case FIELD_STRINGS:
		return print_list(field, in);
	case FIELD_STRING_MAP:
		return json_incref(*(json_t *const *)in) ?: json_null();
	case FIELD_UNSUPPORTED:
		break;
	}
	return json_null();
}

bool field_is_empty(const struct field *field, const void *value)
{
	void *const *pointer = value;

	switch (field->kind) {
	case FIELD_BOOL:
		return !*(const bool *)value;
	case FIELD_MAYBE_BOOL:
	case FIELD_U32:
	case FIELD_ENUM:
		return !*(const uint32_t *)value;
	case FIELD_U64:
		return !*(const uint64_t *)value;
	case FIELD_STRING:
	case FIELD_STRING_MAP:
		return !*pointer;
	case FIELD_OBJECT:
		return !*pointer || (field->schema->is_void && field->schema->is_void(*pointer));
	case FIELD_LIST:
	case FIELD_STRINGS:
		return !((const struct field_list *)value)->count;
	case FIELD_UNSUPPORTED:
		break;
	}
	return true;
}

json_t *fields_print(const struct schema *schema, const void *in)
{
	json_t *object = json_object();

	for_each_field(field, schema) {
		const void *value = field_member(field, in);

		if (field->unprinted_if_empty ? !field_is_empty(field, value) : !field->unprinted)
			json_object_set_new(object, field->name, print_value(field, value));
	}
	return object;
}

static void *duplicate(const void *from, size_t size)
{
	return size ? memcpy(xzalloc(size), from, size) : NULL;
}

/* Replaces what @object points to, and shares with another struct, by copies of its own. */
static void unshare_members(const struct schema *schema, void *object)
{
	for_each_field(field, schema) {
		void **pointer = field_member(field, object);
		struct field_list *list = field_member(field, object);

		if (field->kind == FIELD_STRING && *pointer) {
			*pointer = xstrdup(*pointer);
		} else if (field->kind == FIELD_STRING_MAP) {
			json_incref(*pointer);
		} else if (field->kind == FIELD_OBJECT && *pointer) {
			*pointer = duplicate(*pointer, field->schema->size);
			unshare_members(field->schema, *pointer);
		} else if (field->kind == FIELD_LIST || field->kind == FIELD_STRINGS) {
			list->items = duplicate(list->items, list->count * field_item_size(field));
			for (size_t i = 0; i < list->count; i++) {
				char **string = field_item(field, list, i);

				if (field->kind == FIELD_STRINGS)
					*string = xstrdup(*string);
				else
					unshare_members(field->schema, field_item(field, list, i));
			}
		}
	}
}

void fields_copy(const struct schema *schema, void *to, const void *from)
{
	memcpy(to, from, schema->size);
	unshare_members(schema, to);
}

static void free_list(const struct field *field, struct field_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		if (field->kind == FIELD_STRINGS)
			free(*(char **)field_item(field, list, i));
		else
			fields_free(field->schema, field_item(field, list, i));
	}
	free(list->items);
}

void fields_free(const struct schema *schema, void *object)
{
	for_each_field(field, schema) {
		void **pointer = field_member(field, object);

		if (field->kind == FIELD_OBJECT && *pointer)
			fields_free(field->schema, *pointer);
		if (field->kind == FIELD_OBJECT || field->kind == FIELD_STRING)
			free(*pointer);
		if (field->kind == FIELD_LIST || field->kind == FIELD_STRINGS)
			free_list(field, field_member(field, object));
		if (field->kind == FIELD_STRING_MAP)
			json_decref(*pointer);
	}
	memset(object, 0, schema->size);
}
