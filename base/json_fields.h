/*
 * Tables that describe JSON objects. The parser refuses unknown, missing, mistyped and out-of-range
 * fields by name and fills a struct, which the same table prints, copies and frees. A table without
 * offsets can check an object in place, and give its JSON Schema.
 */
#pragma once

#include <jansson.h>

#include "base/err.h"

enum field_kind {
	FIELD_BOOL,	   /* bool */
	FIELD_MAYBE_BOOL,  /* enum maybe_bool */
	FIELD_U64,	   /* uint64_t, up to 2^63 - 1 */
	FIELD_U32,	   /* uint32_t, from min to max */
	FIELD_STRING,	   /* char *, of at most max bytes */
	FIELD_ENUM,	   /* an enum: the index into names */
	FIELD_OBJECT,	   /* a pointer to the struct that schema describes */
	FIELD_LIST,	   /* struct field_list of at most max such structs */
	FIELD_STRINGS,	   /* struct field_list of at most max paths, each a char * */
	FIELD_STRING_MAP,  /* json_t *: an object of strings, of at most max bytes as text */
	FIELD_UNSUPPORTED, /* nothing: known to Firecracker, and refused unless null */
};

enum maybe_bool { MAYBE_ABSENT, MAYBE_FALSE, MAYBE_TRUE };

struct field_list {
	void *items;
	size_t count;
};

struct field {
	const char *name;
	enum field_kind kind;
	uint32_t max;
	bool required;
	bool nullable;	/* null counts as absent, and a number that is zero prints as null */
	bool unprinted; /* accepted, and left out of the output */
	bool unprinted_if_empty; /* for a field that Firecracker would refuse as unknown */
	bool is_env;		 /* a FIELD_STRING_MAP whose names must suit an environment */
	uint32_t min, offset;
	const char *const *names; /* ends with NULL */
	const struct schema *schema;
	const char *about; /* for the JSON Schema */
};

struct schema {
	size_t size;
	const struct field *fields; /* fewer than 64, and then a zeroed entry */
	bool ignores_unknown;
	bool (*is_void)(const void *object); /* it then means what null does, and prints as that */
};

#define FIELD(type, member, field_kind, ...)       \
	{ .name = #member,                         \
	  .offset = offsetof(struct type, member), \
	  .kind = field_kind,                      \
	  __VA_ARGS__ }
#define UNSUPPORTED_FIELD(field_name) { .name = (field_name), .kind = FIELD_UNSUPPORTED }
#define FIELDS(...) ((const struct field[]){ __VA_ARGS__, { 0 } })
#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })

#define FIELD_PATH_MAX 4095

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_field(field, schema) \
	for (const struct field *field = (schema)->fields; field->name; field++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void *field_member(const struct field *field, const void *object)
{
	return (char *)object + field->offset;
}

static inline size_t field_item_size(const struct field *field)
{
	return field->kind == FIELD_STRINGS ? sizeof(char *) : field->schema->size;
}

static inline void *field_item(const struct field *field, const struct field_list *list,
			       size_t index)
{
	return (char *)list->items + index * field_item_size(field);
}

/* Whether a member means what leaving the field out does. */
bool field_is_empty(const struct field *field, const void *value);

/* Parses JSON text, with or without a byte-order mark. Errors give the line and column. */
json_t *json_parse(const void *text, size_t len, struct err *e);
/* The same, with more of jansson's flags. */
json_t *json_parse_with(const void *text, size_t len, size_t flags, struct err *e);

/* Fills a zeroed struct, which the caller frees with fields_free() whatever the result. */
must_check int fields_parse(const struct schema *schema, json_t *json, void *out, struct err *e);
json_t *fields_print(const struct schema *schema, const void *in);
void fields_copy(const struct schema *schema, void *to, const void *from);
void fields_free(const struct schema *schema, void *object);

/*
 * Checks a request in place, and removes its members that are null. A NULL @json is an empty
 * object. The caller checks what a FIELD_OBJECT or a FIELD_LIST holds. Fails with ERR_INVALID.
 */
must_check int fields_check_table(json_t *json, const struct field *fields, struct err *e);
#define fields_check(json, e, ...) fields_check_table(json, FIELDS(__VA_ARGS__), e)
/* For a table of strings, numbers and booleans. */
json_t *fields_json_schema(const struct field *fields);
