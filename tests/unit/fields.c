#include "base/json_fields.h"
#include "snapshot/visit_fields.h"
#include "tests/unit/suites.h"

struct inner {
	char *name;
};

struct outer {
	uint32_t number;
	bool flag, hidden;
	char *text;
	enum { RED, GREEN } colour;
	struct inner *child;
	struct field_list children, paths;
};

static const struct schema inner_schema = {
	.size = sizeof(struct inner),
	.fields = FIELDS(FIELD(inner, name, FIELD_STRING, .required = true, .max = 8)),
	.ignores_unknown = true,
};

static const struct schema outer_schema = {
	.size = sizeof(struct outer),
	.fields = FIELDS(FIELD(outer, number, FIELD_U32, .min = 1, .max = 9),
			 FIELD(outer, flag, FIELD_BOOL),
			 FIELD(outer, hidden, FIELD_BOOL, .unprinted = true),
			 FIELD(outer, text, FIELD_STRING, .nullable = true, .max = 3),
			 FIELD(outer, colour, FIELD_ENUM, .names = NAMES("Red", "Green")),
			 FIELD(outer, child, FIELD_OBJECT, .schema = &inner_schema),
			 FIELD(outer, children, FIELD_LIST, .max = 2, .schema = &inner_schema),
			 FIELD(outer, paths, FIELD_STRINGS, .max = 2), UNSUPPORTED_FIELD("old")),
};

static void swap_quotes(char *text, char from, char to)
{
	while ((text = strchr(text, from)))
		*text = to;
}

/* The strings here have ' in place of ". */
static int parse(const char *text, struct outer *out)
{
	scoped_heap char *copy = xstrdup(text);

	swap_quotes(copy, '\'', '"');
	json_auto_t *json = json_parse(copy, strlen(copy), &last_error);
	return json ? fields_parse(&outer_schema, json, out, &last_error) : -1;
}

static void expect_print(const struct outer *value, const char *expected)
{
	json_auto_t *json = fields_print(&outer_schema, value);
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	swap_quotes(text, '"', '\'');
	ck_assert_str_eq(text, expected);
}

START_TEST(every_kind_is_parsed_copied_and_printed)
{
	const char *text = "{'number':9,'flag':true,'text':'abc','colour':'Green',"
			   "'child':{'name':'a'},'children':[{'name':'b'},{'name':'c'}],"
			   "'paths':['d','e'],'old':null}";
	struct outer value = { 0 }, copy;

	assert_ok(parse(text, &value));
	ck_assert(value.number == 9 && value.flag && value.colour == GREEN);
	ck_assert_str_eq(((struct inner *)value.children.items)[1].name, "c");
	fields_copy(&outer_schema, &copy, &value);
	fields_free(&outer_schema, &value);
	expect_print(&copy, text);
	fields_free(&outer_schema, &copy);
	expect_print(&copy, "{'number':0,'flag':false,'text':null,'colour':'Red','child':null,"
			    "'children':[],'paths':[],'old':null}");
}

START_TEST(lenient_forms_are_accepted)
{
	static const char *const strings[] = {
		"\xef\xbb\xbf{'hidden':true}",
		"{'hidden':true,'text':null,'old':null}",
		"{'hidden':true,'paths':[]}",
		"{'hidden':true,'child':{'name':'','x':1}}",
	};

	for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
		struct outer value = { 0 };

		assert_ok(parse(strings[i], &value));
		ck_assert(value.hidden && !value.text);
		fields_free(&outer_schema, &value);
	}
}

static const char *const refused[][2] = {
	{ "", "parse JSON" },
	{ "\xff\xfe{", "UTF-16" },
	{ "{\n'flag':yes}", "line 2" },
	{ "{'flag':true,'flag':true}", "duplicate" },
	{ "{'text':'a\\u0000'}", "parse JSON" },
	{ "[]", "must be a JSON object" },
	{ "{'x':1}", "unknown field 'x'; the fields are number, flag," },
	{ "{'number':0}", "field 'number': must be an integer from 1 to 9" },
	{ "{'number':10}", "from 1 to 9" },
	{ "{'number':4294967297}", "from 1 to 9" },
	{ "{'number':1.0}", "from 1 to 9" },
	{ "{'number':null}", "from 1 to 9" },
	{ "{'flag':1}", "field 'flag': must be true or false" },
	{ "{'text':'abcd'}", "field 'text': must be a string of at most 3 bytes" },
	{ "{'colour':'red'}", "must be \"Red\" or \"Green\"" },
	{ "{'text':'a','child':{}}", "field 'child': missing field 'name'" },
	{ "{'children':[{'name':'a'},1]}", "field 'children': item 1: must be a JSON object" },
	{ "{'paths':['a',1]}", "field 'paths': item 1: must be a string" },
	{ "{'paths':['a','b','c']}", "a list of at most 2 items" },
	{ "{'old':[]}", "field 'old': Wick does not support this" },
};

START_TEST(bad_input_is_refused_by_name)
{
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
		struct outer value = { 0 };

		assert_fails(parse(refused[i][0], &value), refused[i][1]);
		fields_free(&outer_schema, &value);
	}
}

static int load(const struct buffer *saved, struct outer *out)
{
	struct visitor v = { .loading = true,
			     .body = (struct buffer *)saved,
			     .section_bound = saved->len,
			     .e = &last_error };

	visit_fields(&v, &outer_schema, out);
	return visit_finish(&v);
}

START_TEST(what_loads_from_a_state_file_would_also_parse)
{
	struct outer saved = { 0 }, loaded = { 0 }, parsed = { 0 };
	scoped_buffer body = { 0 };

	assert_ok(
		parse("{'number': 9, 'flag': true, 'text': 'é', 'colour': 'Green', 'paths': ['p'],"
		      "'child': {'name': ''}, 'children': [{'name': 'a'}, {'name': 'b'}]}",
		      &saved));
	visit_fields(&(struct visitor){ .body = &body, .e = &last_error }, &outer_schema, &saved);
	assert_ok(load(&body, &loaded));

	json_auto_t *before = fields_print(&outer_schema, &saved);
	json_auto_t *after = fields_print(&outer_schema, &loaded);
	ck_assert(json_equal(before, after));

	for (size_t bit = 0; bit < 8 * body.len; bit++) {
		fields_free(&outer_schema, &loaded);
		body.bytes[bit / 8] ^= BIT(bit % 8);
		if (load(&body, &loaded) == 0) {
			json_auto_t *json = fields_print(&outer_schema, &loaded);

			ck_assert_uint_eq(json_object_size(json), json_object_size(before));
			assert_ok(fields_parse(&outer_schema, json, &parsed, &last_error));
			fields_free(&outer_schema, &parsed);
		}
		body.bytes[bit / 8] ^= BIT(bit % 8);
	}
	fields_free(&outer_schema, &loaded);
	fields_free(&outer_schema, &saved);
}

static const struct field *const request_fields =
	FIELDS({ "name", FIELD_STRING, 3, true, .about = "Its name" }, { "count", FIELD_U32, 9 },
	       { "offset", FIELD_U64 }, { "flag", FIELD_BOOL }, { "args", FIELD_STRINGS, 2 },
	       { "steps", FIELD_LIST, 1 }, { "child", FIELD_OBJECT },
	       { "labels", FIELD_STRING_MAP, 8 }, { "env", FIELD_STRING_MAP, 8, .is_env = true },
	       { "old", FIELD_UNSUPPORTED });

static json_t *load_quoted(const char *text)
{
	scoped_heap char *copy = xstrdup(text);

	swap_quotes(copy, '\'', '"');
	return json_loads(copy, 0, NULL);
}

START_TEST(a_check_in_place_drops_nulls_and_keeps_the_rest)
{
	json_auto_t *json = load_quoted(
		"{'name':'abc','count':9,'offset':4611686018427387903,'flag':null,'x':null,"
		"'args':['a','b'],'steps':[1],'child':{'y':1},'labels':{'a=':'bcdef'},'old':[]}");

	assert_ok(fields_check_table(json, request_fields, &last_error));
	ck_assert_uint_eq(json_object_size(json), 8);
	ck_assert_ptr_null(json_object_get(json, "flag"));
}

static const char *const refused_in_place[][2] = {
	{ "[]", "an object was expected, with members such as 'name'" },
	{ "{'name':null}", "'name' is missing; give it" },
	{ "{'name':'abcd'}", "'name' is invalid; give a text of at most 3 bytes" },
	{ "{'x':1}", "Wick does not support 'x'; leave it out" },
	{ "{'name':'','old':[1]}", "Wick does not support 'old'; leave it out" },
	{ "{'name':'','count':-1}", "give a whole number from 0 to 9" },
	{ "{'name':'','count':10}", "give a whole number from 0 to 9" },
	{ "{'name':'','offset':4611686018427387904}", "from 0 to 4611686018427387903" },
	{ "{'name':'','flag':1}", "'flag' is invalid; give true or false" },
	{ "{'name':'','args':['a',1]}", "give a list of at most 2 strings" },
	{ "{'name':'','steps':[1,2]}", "give a list of at most 1 items" },
	{ "{'name':'','child':[]}", "'child' is invalid; give an object" },
	{ "{'name':'','labels':{'a':1}}", "up to 4096 strings, of at most 8 bytes" },
	{ "{'name':'','labels':{'a':'1234567'}}", "up to 4096 strings, of at most 8 bytes" },
	{ "{'name':'','env':{'a=':''}}", "8 bytes, with no '=' in a name" },
};

START_TEST(a_check_in_place_refuses_by_name)
{
	json_auto_t *json = load_quoted(refused_in_place[_i][0]);

	assert_fails(fields_check_table(json, request_fields, &last_error),
		     refused_in_place[_i][1]);
	ck_assert_int_eq(last_error.code, ERR_INVALID);
}

START_TEST(a_table_gives_its_json_schema)
{
	json_auto_t *schema =
		fields_json_schema(FIELDS(request_fields[0], { "n", FIELD_U64, .about = "N" }));
	json_auto_t *expected = load_quoted("{'type':'object','required':['name'],'properties':{"
					    "'name':{'type':'string','description':'Its name'},"
					    "'n':{'type':'integer','description':'N'}}}");

	ck_assert(json_equal(schema, expected));
}

void fields_tests(TCase *tests)
{
	tcase_add_test(tests, a_check_in_place_drops_nulls_and_keeps_the_rest);
	add_table_test(tests, a_check_in_place_refuses_by_name, refused_in_place);
	tcase_add_test(tests, a_table_gives_its_json_schema);
	tcase_add_test(tests, what_loads_from_a_state_file_would_also_parse);
	tcase_add_test(tests, every_kind_is_parsed_copied_and_printed);
	tcase_add_test(tests, lenient_forms_are_accepted);
	tcase_add_test(tests, bad_input_is_refused_by_name);
}
