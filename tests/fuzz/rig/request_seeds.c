#include "tests/fuzz/rig/request_seeds.h"

#include <string.h>

/* Any other string is "a", which makes ids agree with each other. */
static const struct {
	const char *field, *text;
} strings[] = {
	{ "addr", "0x10a" },
	{ "bitmap", "0b1x_0" },
	{ "boot_args", "a=\"b -- c\" -- d" },
	{ "guest_mac", "06:00:00:00:00:0a" },
	{ "ipv4_address", "169.254.1.2" },
	{ "kvm_capabilities", "!7" },
	{ "leaf", "0x1" },
	{ "subleaf", "0b0" },
};

static json_t *example_text(const struct field *field)
{
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
		if (strcmp(strings[i].field, field->name) == 0)
			return json_string(strings[i].text);
	}
	return json_string("a");
}

static json_t *example_value(const struct field *field)
{
	switch (field->kind) {
	case FIELD_BOOL:
	case FIELD_MAYBE_BOOL:
		return json_false();
	case FIELD_U64:
	case FIELD_U32:
		return json_integer((json_int_t)max_u64(field->min, 4));
	case FIELD_STRING:
		return example_text(field);
	case FIELD_ENUM:
		return json_string(field->names[0]);
	case FIELD_OBJECT:
		return example_of(field->schema);
	case FIELD_LIST:
		return json_pack("[o]", example_of(field->schema));
	case FIELD_STRINGS:
		return json_pack("[o]", example_text(field));
	case FIELD_STRING_MAP:
		return json_pack("{ss}", "a", "a");
	default:
		return json_null();
	}
}

json_t *example_of(const struct schema *schema)
{
	json_t *object = json_object();

	for (const struct field *field = schema->fields; field->name; field++)
		json_object_set_new(object, field->name, example_value(field));
	return object;
}
