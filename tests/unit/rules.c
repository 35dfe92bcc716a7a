/* Tests what the network rules allow. Nothing here has a socket. */
#include "egress/policy.h"
#include "tests/unit/suites.h"

#define OWN "11.0.0.1"

static struct usage_counters usage;
static struct refusal refusal;

static bool is_host_address(const struct address *address)
{
	char text[INET6_ADDRSTRLEN];

	return strcmp(address_format(address, text), OWN) == 0 || strcmp(text, "10.0.0.1") == 0;
}

static struct policy policy = { .usage = &usage, .is_host_address = is_host_address };

/* The rules have '|' between them. */
static void load(const char *rules)
{
	scoped_heap char *copy = xstrdup(rules);
	json_auto_t *network = json_pack("{s[]}", "allow");

	for (char *rest = copy; rest;)
		json_array_append_new(json_object_get(network, "allow"),
				      json_string(strsep(&rest, "|")));
	assert_ok(policy_load(&policy, network, &last_error));
}

static bool allows(const char *host, uint16_t port)
{
	struct target target = { .port = port };
	struct grant grant;

	return host_parse(&target.host, host, strlen(host), &last_error) == 0 &&
	       policy_grant(&policy, &target, &grant, &refusal) == 0;
}

static bool allows_name_at(const char *text)
{
	const struct target target = { .host = { .name = "a.test" }, .port = 443 };
	struct address address;

	ck_assert(address_parse(&address, text));
	return policy_check_address(&policy, &target, &address, &refusal) == 0;
}

static const char *const not_public[] = {
	"0.0.0.0",
	"0.1.2.3",
	"10.0.0.0",
	"10.255.255.255",
	"100.64.0.0",
	"100.100.100.200",
	"127.0.0.1",
	"127.255.255.254",
	"168.63.129.16",
	"169.254.169.254",
	"172.16.0.0",
	"172.31.255.255",
	"192.0.0.170",
	"192.0.2.1",
	"192.168.1.1",
	"198.18.0.1",
	"198.19.255.255",
	"224.0.0.1",
	"255.255.255.255",
	OWN,
	"::",
	"::1",
	"0:0:0:0:0:0:0:1",
	"::127.0.0.1",
	"::7f00:1",
	"::ffff:127.0.0.1",
	"::FFFF:7F00:1",
	"0:0:0:0:0:ffff:a9fe:a9fe",
	"::ffff:0:10.0.0.1",
	"::ffff:b00:1",
	"64:ff9b::127.0.0.1",
	"64:ff9b::a9fe:a9fe",
	"64:ff9b::b00:1",
	"64:ff9b:1::1",
	"2002:7f00:1::",
	"2001:0:a00:1::",
	"2001:db8::1",
	"fc00::1",
	"fd00:ec2::254",
	"fe80::1",
	"febf::1",
	"fec0::1",
	"ff02::1",
};

START_TEST(only_a_rule_that_names_it_allows_an_address_that_is_not_public)
{
	const char *address = not_public[_i];
	scoped_heap char *beside = xasprintf("a.test|%s", address);
	scoped_heap char *placed = xasprintf("a.test at=%s", address);

	load("*|a.test at=0.0.0.0/0|a.test at=::/0|0.0.0.0/0|::/0|0.0.0.0/1|11.0.0.0/8|2000::/3");
	ck_assert(!allows(address, 443) && !allows_name_at(address));
	ck_assert_str_eq(refusal.reason, "address");
	load(beside);
	ck_assert(allows(address, 443) && allows_name_at(address));
	load(placed);
	ck_assert(!allows(address, 443) && allows_name_at(address));
}

static const char *const public[] = {
	"1.1.1.1",	  "9.255.255.255",    "11.0.0.2",    "100.63.255.255",
	"100.128.0.0",	  "126.255.255.255",  "128.0.0.0",   "172.15.255.255",
	"172.32.0.0",	  "192.169.0.0",      "198.20.0.0",  "223.255.255.255",
	"::ffff:1.1.1.1", "64:ff9b::1.1.1.1", "2001:200::1", "2606:4700::1",
};

START_TEST(a_public_address_needs_a_rule_too)
{
	load("*");
	ck_assert(allows(public[_i], 1));
	load("a.test");
	ck_assert(!allows(public[_i], 443) && allows_name_at(public[_i]));
}

START_TEST(other_spellings_of_an_address_are_no_names)
{
	static const char *const spellings[] = { "2130706433",	 "0x7f000001", "0X7F.1",
						 "017700000001", "0177.0.0.1", "127.1",
						 "127.0.0.01",	 "1.0x1",      "::1%lo",
						 "[127.0.0.1",	 " 127.0.0.1", "127.0.0.1.." };

	load("*|127.0.0.0/8|::1");
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
		ck_assert_msg(!allows(spellings[i], 80), "%s", spellings[i]);
}

static const struct {
	const char *rules, *host;
	uint16_t port;
	bool is_allowed;
} cases[] = {
	{ " A.Test.\r\n", "a.TEST", 1, true },
	{ "a.test", "a.test.", 65535, true },
	{ "a.test", "b.a.test", 1, false },
	{ "*.a.test.", "c.b.a.test", 1, true },
	{ "*.a.test", "a.test", 1, false },
	{ "*.a.test", "ba.test", 1, false },
	{ "a.test:80,90-99", "a.test", 99, true },
	{ "a.test:80,90-99", "a.test", 89, false },
	{ "a.test:80", "a.test", 0, true },
	{ "*:443", "a.test", 80, false },
	{ "0.0.0.0/0", "a.test", 80, false },
	{ "10.0.0.0/8:80", "::ffff:10.1.2.3", 80, true },
	{ "10.0.0.0/8:80", "10.1.2.3", 81, false },
	{ "10.0.0.0/8", "10.0.0.1", 80, false }, /* the host's own */
	{ "1.2.3.128/25", "1.2.3.127", 80, false },
	{ "::ffff:10.0.0.0/104", "10.1.2.3", 80, true },
	{ "::/0", "1.1.1.1", 80, false },
	{ "[fd00::/8]:80", "fdff::1", 80, true },
	{ "[::1]:80", "::1", 81, false },
	{ "host.wick.internal:80", "127.0.0.1", 80, true },
	{ "127.0.0.0/8", "Host.Wick.Internal", 80, true },
	{ "*|*.internal", "host.wick.internal", 80, false },
};

START_TEST(rules_match)
{
	load(cases[_i].rules);
	ck_assert_int_eq(allows(cases[_i].host, cases[_i].port), cases[_i].is_allowed);
}

START_TEST(a_name_is_no_way_round_the_ports_and_limits_of_an_address)
{
	load("a.test|10.0.0.2:80|10.0.0.3 method=GET|b.test at=10.0.0.4");
	ck_assert(!allows_name_at("10.0.0.2") && !allows_name_at("10.0.0.3") &&
		  !allows_name_at("10.0.0.4"));
}

static const char *const malformed[][2] = {
	{ "", "the host is missing" },
	{ ":80", "the host is missing" },
	{ "a.test:", "'' is no port" },
	{ "a.test:80,x", "'x' is no port" },
	{ "a.test:9-1", "'9-1' is no port" },
	{ "a..test", "'a..test' has a label that is empty" },
	{ "a.*.test", "has a '*' inside" },
	{ "a.test,b.test", "has ','" },
	{ "b\xc3\xbc.test", "Punycode" },
	{ "\xef\xbb\xbf"
	  "a.test",
	  "is not ASCII" },
	{ "https://a.test", "'https://' belongs to a URL" },
	{ "a.test/path", "a path goes after a space" },
	{ "localhost:80", "host.wick.internal" },
	{ "1.2.3.256", "'1.2.3.256' is no IPv4 address" },
	{ "010.0.0.1", "without leading zeros" },
	{ "*.1.2.3.4", "has a '*' inside" },
	{ "1::2::3", "is no IPv6 address" },
	{ "10.0.0.0/33", "'33' is no prefix length" },
	{ "10.0.0.1/8", "begin the range at 10.0.0.0" },
	{ "a.test b.test", "'b.test' is unknown" },
	{ "a.test method=GET,", "'' is no method" },
	{ "a.test path=/a/*/b", "'/a/*/b' is no path" },
	{ "a.test rate=5", "'5' is no rate" },
	{ "a.test count=0", "'0' is no count" },
	{ "a.test count=1 count=2", "'count=' is repeated" },
	{ "a.test inspect=no", "takes no value" },
	{ "* at=10.0.0.0/8", "where a name may be" },
};

START_TEST(a_malformed_rule_is_refused_with_its_wrong_part)
{
	scoped(rule_free) struct rule rule = { 0 };

	assert_fails(rule_parse(&rule, malformed[_i][0], &last_error), malformed[_i][1]);
}

void rules_tests(TCase *tests)
{
	add_table_test(tests, only_a_rule_that_names_it_allows_an_address_that_is_not_public,
		       not_public);
	add_table_test(tests, a_public_address_needs_a_rule_too, public);
	tcase_add_test(tests, other_spellings_of_an_address_are_no_names);
	add_table_test(tests, rules_match, cases);
	tcase_add_test(tests, a_name_is_no_way_round_the_ports_and_limits_of_an_address);
	add_table_test(tests, a_malformed_rule_is_refused_with_its_wrong_part, malformed);
}
