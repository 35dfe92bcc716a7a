/* Prints the monitor's route and field tables as JSON, in OpenAPI's terms, to check the docs by. */
#include <stdio.h>
#include <string.h>

#include "api/routes.h"

static json_t *describe_object(const struct schema *schema);

static json_t *describe_string(uint32_t max)
{
	return json_pack("{ss sI}", "type", "string", "maxLength", (json_int_t)max);
}

static json_t *describe_integer(json_int_t min, json_int_t max)
{
	return json_pack("{ss sI sI}", "type", "integer", "minimum", min, "maximum", max);
}

static json_t *describe_list(uint32_t max, json_t *item)
{
	return json_pack("{ss sI so}", "type", "array", "maxItems", (json_int_t)max, "items", item);
}

static json_t *describe_enum(const struct field *field)
{
	json_t *names = json_array();

	for (const char *const *name = field->names; *name; name++)
		json_array_append_new(names, json_string(*name));
	if (field->nullable)
		json_array_append_new(names, json_null());
	return json_pack("{ss so}", "type", "string", "enum", names);
}

static json_t *describe_field(const struct field *field)
{
	switch (field->kind) {
	case FIELD_BOOL:
	case FIELD_MAYBE_BOOL:
		return json_pack("{ss}", "type", "boolean");
	case FIELD_U64:
		return describe_integer(0, INT64_MAX);
	case FIELD_U32:
		return describe_integer(field->min, field->max);
	case FIELD_STRING:
		return describe_string(field->max);
	case FIELD_ENUM:
		return describe_enum(field);
	case FIELD_OBJECT:
		return describe_object(field->schema);
	case FIELD_LIST:
		return describe_list(field->max, describe_object(field->schema));
	case FIELD_STRINGS:
		return describe_list(field->max, describe_string(FIELD_PATH_MAX));
	case FIELD_STRING_MAP:
		return json_pack("{ss s{ss}}", "type", "object", "additionalProperties", "type",
				 "string");
	case FIELD_UNSUPPORTED:
		break;
	}
	return json_pack("{ss sb s[n]}", "type", "string", "nullable", true, "enum");
}

static json_t *describe_object(const struct schema *schema)
{
	json_t *properties = json_object();
	json_t *object = json_pack("{ss so}", "type", "object", "properties", properties);
	json_auto_t *required = json_array();

	for (const struct field *field = schema->fields; field->name; field++) {
		json_t *property = describe_field(field);

		if (field->nullable)
			json_object_set_new(property, "nullable", json_true());
		if (field->required)
			json_array_append_new(required, json_string(field->name));
		json_object_set_new(properties, field->name, property);
	}
	if (json_array_size(required))
		json_object_set(object, "required", required);
	if (!schema->ignores_unknown)
		json_object_set_new(object, "additionalProperties", json_false());
	return object;
}

static json_t *describe_routes(const struct route *table, size_t count)
{
	static const char *const phases[] = {
		[ANY_PHASE] = "any",	       [BEFORE_START] = "before-start",
		[CONFIGURES] = "before-boot",  [RESTORES] = "before-set-up",
		[AFTER_START] = "after-start",
	};
	json_t *described = json_object();

	for (const struct route *route = table; route < table + count; route++) {
		const bool takes_id = *route->path && route->path[strlen(route->path) - 1] == '/';
		scoped_heap char *name = xasprintf("%s /%s%s", http_method_name(route->method),
						   route->path, takes_id ? "{id}" : "");
		json_t *body = route->schema	   ? describe_object(route->schema) :
			       route->body_is_data ? json_object() :
						     json_null();

		json_object_set_new(described, name,
				    json_pack("{ss so sb}", "phase", phases[route->phase], "body",
					      body, "needs_body",
					      route->method != HTTP_GET &&
						      !route->body_is_optional));
	}
	return described;
}

int main(void)
{
	json_auto_t *tables =
		json_pack("{so so}", "routes", describe_routes(routes, route_count),
			  "unsupported_routes",
			  describe_routes(unsupported_routes, unsupported_route_count));

	return json_dumpf(tables, stdout, JSON_INDENT(1)) < 0;
}
