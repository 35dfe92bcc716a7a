/* How the options become a sandbox's "network". */
#include "sandbox/network/config.h"

#include "proto/network_rule.h"
#include "tests/unit/suites.h"

#define LIST(...) ((char *[]){ __VA_ARGS__, NULL })

static void expect_list(struct network_spec spec, const char *key, const char *expected)
{
	setenv("KEY", "value", true);

	json_auto_t *network = network_make(&spec, &last_error);
	ck_assert_msg(network, "%s", last_error.text);

	scoped_heap char *text = json_dumps(json_object_get(network, key), JSON_COMPACT);
	ck_assert_str_eq(text, expected);
}

static void expect_refusal(struct network_spec spec, const char *words)
{
	ck_assert_ptr_null(network_make(&spec, &last_error));
	assert_error_says(words);
}

START_TEST(a_preset_gives_its_options_to_each_host)
{
	json_auto_t *apt = network_make(&(struct network_spec){ .allow = LIST("apt") },
					&last_error);

	expect_list(
		(struct network_spec){ .allow = LIST(" PyPI method=GET", "npm.") }, "allow",
		"[\"pypi.org:443 method=GET\",\"files.pythonhosted.org:443 method=GET\",\"npm.\"]");
	ck_assert_str_eq(json_string_value(json_array_get(json_object_get(apt, "allow"), 0)),
			 "deb.debian.org:80,443");
}

START_TEST(a_secret_allows_its_host_and_widens_no_rule)
{
	expect_list((struct network_spec){ .allow = NULL,
					   .secrets = LIST("KEY@a.test", "KEY@*.b.test:1",
							   "KEY@::1") },
		    "allow", "[\"a.test:443\",\"*.b.test:1\",\"[::1]:443\"]");
	expect_list((struct network_spec){ .allow = LIST("*.test count=1"),
					   .secrets = LIST("KEY@a.test", "KEY@*.b.test") },
		    "allow", "[\"*.test count=1\"]");
	expect_list((struct network_spec){ .allow = LIST("*"),
					   .secrets = LIST("KEY@a.test", "KEY@10.0.0.1") },
		    "allow", "[\"*\",\"10.0.0.1:443\"]");
}

START_TEST(ports_are_published_on_loopback_unless_told_otherwise)
{
	expect_list((struct network_spec){ .publish = LIST("80", "80:80", "0:1", "[::]:2:3") },
		    "publish", "[\"127.0.0.1:80:80\",\"127.0.0.1:0:1\",\"[::]:2:3\"]");
	expect_refusal((struct network_spec){ .publish = LIST("1:0") }, "'0' is no port");
	expect_refusal((struct network_spec){ .publish = LIST("80/udp") }, "'80/udp' is no port");
}

START_TEST(each_list_has_a_limit)
{
	char *strings[RULES_MAX + 2] = { NULL };

	for (size_t i = 0; i <= RULES_MAX; i++)
		strings[i] = "a.test";
	expect_refusal((struct network_spec){ .allow = strings }, "over 1024 rules");
	for (size_t i = 0; i <= RULES_MAX; i++)
		strings[i] = "KEY@a.test";
	expect_refusal((struct network_spec){ .secrets = strings }, "over 64 secrets");
	for (size_t i = 0; i <= RULES_MAX; i++)
		strings[i] = "0:80";
	expect_refusal((struct network_spec){ .publish = strings }, "over 64 published ports");
	setenv("KEY", "abc", true);
	expect_refusal((struct network_spec){ .secrets = LIST("KEY@a.test") }, "it has 3 bytes");
}

static void expect_json(json_t *json, const char *expected)
{
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	ck_assert_str_eq(text, expected);
}

START_TEST(rules_are_added_and_removed_in_any_spelling)
{
	const struct network_spec first = { .allow = LIST("a.test:1", "a.test count=2", "*.a.test",
							  "npm", "b.test:1", "b.test:2",
							  "10.0.0.0/8") };
	const struct network_spec more = { .allow = LIST("B.test.:2", "c.test", "c.test") };
	json_auto_t *before = network_make(&first, &last_error);

	json_object_set_new(before, "deny", json_pack("[s]", "d.test"));

	json_auto_t *network = json_copy(before);
	assert_ok(network_edit(network, &more, LIST("A.test", "a.test", "b.test:1", "npm"),
			       &last_error));
	expect_json(json_object_get(network, "allow"),
		    "[\"*.a.test\",\"b.test:2\",\"10.0.0.0/8\",\"c.test\"]");
	expect_json(json_object_get(network, "deny"), "[\"d.test\"]");

	json_auto_t *lost = network_lost_rules(before, network);
	expect_json(lost, "[\"a.test:1\",\"a.test count=2\",\"registry.npmjs.org:443\","
			  "\"registry.yarnpkg.com:443\",\"b.test:1\"]");
	assert_fails(network_edit(network, &more, LIST("b.test:3"), &last_error), "no such rule");
	assert_fails(network_edit(network, &more, LIST("10.0.0.0/9"), &last_error), "no such rule");
}

void network_tests(TCase *tests)
{
	tcase_add_test(tests, a_preset_gives_its_options_to_each_host);
	tcase_add_test(tests, a_secret_allows_its_host_and_widens_no_rule);
	tcase_add_test(tests, ports_are_published_on_loopback_unless_told_otherwise);
	tcase_add_test(tests, rules_are_added_and_removed_in_any_spelling);
	tcase_add_test(tests, each_list_has_a_limit);
}
