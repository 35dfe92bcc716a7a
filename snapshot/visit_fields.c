#include "snapshot/visit_fields.h"

#include <string.h>

#include "base/text.h"

/* The functions here recurse as deep as the tables nest, which the file cannot influence. */

struct name {
	const void *bytes;
	uint32_t len;
};

static struct name name_of(const char *text)
{
	return (struct name){ .bytes = text, .len = strlen(text) };
}

static bool is_named(struct name name, const char *text)
{
	return strlen(text) == name.len && memcmp(text, name.bytes, name.len) == 0;
}

static void require_valid(struct visitor *v, const struct field *field, bool is_valid)
{
	visit_require(v, is_valid, "field '%s' has an impossible value", field->name);
}

static void visit_string(struct visitor *v, const struct field *field, size_t max, char **string)
{
	struct name text = name_of(v->loading ? "" : *string);

	visit_blob(v, &text.bytes, &text.len);
	if (!v->loading || v->failed)
		return;
	require_valid(v, field, text.len <= max && text_is_utf8(text.bytes, text.len));
	if (!v->failed)
		*string = memcpy(xzalloc(text.len + 1), text.bytes, text.len);
}

static void visit_enum(struct visitor *v, const struct field *field, unsigned *index)
{
	struct name name = name_of(field->names[*index]);

	visit_blob(v, &name.bytes, &name.len);
	for (unsigned i = 0; !v->failed && field->names[i]; i++) {
		if (is_named(name, field->names[i])) {
			*index = i;
			return;
		}
	}
	require_valid(v, field, false);
}

static void visit_list(struct visitor *v, const struct field *field, struct field_list *list)
{
	uint32_t count = list->count;

	visit_u32(v, &count);
	require_valid(v, field, count <= field->max);
	if (v->loading && !v->failed)
		*list = (struct field_list){ .items = xzalloc(count * field_item_size(field)),
					     .count = count };
	for (size_t i = 0; i < list->count && !v->failed; i++) {
		if (field->kind == FIELD_STRINGS)
			visit_string(v, field, FIELD_PATH_MAX, field_item(field, list, i));
		else
			visit_fields(v, field->schema, field_item(field, list, i));
	}
}

static void visit_value(struct visitor *v, const struct field *field, void *value)
{
	uint32_t *small = value;
	uint64_t *large = value;
	void **pointer = value;

	switch (field->kind) {
	case FIELD_BOOL:
		visit_bool(v, value);
		break;
	case FIELD_MAYBE_BOOL:
		visit_u32(v, small);
		require_valid(v, field, *small <= MAYBE_TRUE);
		break;
	case FIELD_U32:
		visit_u32(v, small);
		require_valid(v, field, *small >= field->min && *small <= field->max);
		break;
	case FIELD_U64:
		visit_u64(v, large);
		require_valid(v, field, *large <= INT64_MAX);
		break;
	case FIELD_STRING:
		visit_string(v, field, field->max, value);
		break;
	case FIELD_ENUM:
		visit_enum(v, field, value);
		break;
	case FIELD_OBJECT:
		*pointer = *pointer ?: xzalloc(field->schema->size);
		visit_fields(v, field->schema, *pointer);
		break;
	case FIELD_LIST:
	case FIELD_STRINGS:
		visit_list(v, field, value);
		break;
	case FIELD_STRING_MAP:
	case FIELD_UNSUPPORTED:
		require_valid(v, field, false);
	}
}

static void save_fields(struct visitor *v, const struct schema *schema, void *object)
{
	for_each_field(field, schema) {
		void *value = field_member(field, object);
		struct name name = name_of(field->name);

		if (field->required || (!field->unprinted && !field_is_empty(field, value))) {
			visit_blob(v, &name.bytes, &name.len);
			visit_value(v, field, value);
		}
	}
	visit_u32(v, &(uint32_t){ 0 }); /* an empty name */
}

static void load_fields(struct visitor *v, const struct schema *schema, void *object)
{
	uint64_t seen = 0;
	struct name name = { 0 };

	while (visit_blob(v, &name.bytes, &name.len), !v->failed && name.len) {
		const struct field *field = schema->fields;

		while (field->name && !is_named(name, field->name))
			field++;

		const uint64_t bit = BIT(field - schema->fields);
		if (visit_require(v, field->name && !(seen & bit),
				  "a field is unknown or repeated"))
			visit_value(v, field, field_member(field, object));
		seen |= bit;
	}
	for_each_field(field, schema)
		visit_require(v, !field->required || (seen & BIT(field - schema->fields)),
			      "field '%s' is missing", field->name);
}

void visit_fields(struct visitor *v, const struct schema *schema, void *object)
{
	(v->loading ? load_fields : save_fields)(v, schema, object);
}
