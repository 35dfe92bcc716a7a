/* How a proxy's reports become lines of the audit trail. */
#include "sandbox/keeper/network_audit.h"

#include "base/json.h"
#include "tests/unit/suites.h"

static const struct record record = { .dir = -1, .id = "s" };
static struct network_audit audit;

static printf_like(1, 2) void report(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	scoped_heap char *text = xvasprintf(format, args);
	va_end(args);
	for (char *at = text; (at = strchr(at, '\''));)
		*at = '"';

	json_auto_t *json = json_loads(text, 0, NULL);
	ck_assert_ptr_nonnull(json);
	setenv("WICK_HOME", "home", true);
	network_audit_take(&audit, &record, json);
}

static void deny(int number)
{
	report("{'kind':'lookup','host':'%d.test','outcome':'denied','reason':'no-rule'}", number);
}

/* A line that lacks @name counts as one. */
static json_int_t add_up(json_t *lines, const char *name)
{
	json_int_t sum = 0;

	for (size_t i = 0; i < json_array_size(lines); i++)
		sum += number_at(json_array_get(lines, i), name) ?: 1;
	return sum;
}

static json_t *last_of(json_t *lines)
{
	return json_array_get(lines, json_array_size(lines) - 1);
}

START_TEST(a_denial_is_written_at_once_and_its_repeats_as_a_count)
{
	for (int i = 0; i < 1000; i++)
		deny(1);

	json_auto_t *first = read_trail();
	ck_assert_int_eq(json_array_size(first), 1);
	ck_assert(network_audit_flush(&audit, &record));
	ck_assert(!network_audit_flush(&audit, &record));

	json_auto_t *lines = read_trail();
	ck_assert_int_eq(json_array_size(lines), 2);
	ck_assert_int_eq(number_at(last_of(lines), "count"), 999);
	ck_assert_str_eq(text_at(last_of(lines), "host"), "1.test");
}

START_TEST(a_flood_of_names_is_counted_and_hides_no_connection)
{
	for (int i = 0; i < 6000; i++) {
		deny(i);
		report("{'kind':'lookup','host':'%d.test','outcome':'allowed'}", i);
	}
	report("{'kind':'open','host':'a.test','port':1}");

	json_auto_t *before = read_trail();
	ck_assert_str_eq(text_at(last_of(before), "host"), "a.test");
	network_audit_flush(&audit, &record);

	json_auto_t *lines = read_trail();
	ck_assert_int_lt(json_array_size(lines), 5400);
	ck_assert_int_eq(add_up(lines, "count"), 12001);
	ck_assert_str_eq(text_at(last_of(lines), "host"), "(various)");
}

START_TEST(a_flood_of_connections_keeps_its_bytes_and_secrets)
{
	for (int i = 0; i < 12000; i++)
		report("{'kind':'outbound','host':'a.test','port':1,'outcome':'allowed','bytes_"
		       "sent':3,"
		       "'secrets':['%s']}",
		       i == 11998 ? "RARE" : "USUAL");
	report("{'kind':'outbound','host':'new.test','port':1,'outcome':'allowed','bytes_sent':3}");

	json_auto_t *before = read_trail();
	ck_assert_str_eq(text_at(last_of(before), "host"), "new.test");
	report("{'kind':'outbound','host':'a.test','port':1,'outcome':'allowed','bytes_sent':3}");
	network_audit_flush(&audit, &record);

	json_auto_t *lines = read_trail();
	scoped_heap char *text = json_dumps(lines, 0);
	ck_assert_int_lt(json_array_size(lines), 11000);
	ck_assert_int_eq(add_up(lines, "count"), 12002);
	ck_assert_int_eq(add_up(lines, "bytes_sent"), 36006);
	ck_assert_ptr_nonnull(strstr(text, "RARE"));
}

START_TEST(a_proxy_can_forge_no_member_and_write_no_long_line)
{
	report("{'kind':'proxy','error':'forged'}");
	report("{'kind':'lookup','outcome':'other'}");
	report("{'kind':'lookup','outcome':'denied','sandbox':'t','event':'exec','count':9,'port':-"
	       "1,"
	       "'host':'%0300d','error':{},'more':'%060000d'}",
	       0, 0);

	json_auto_t *lines = read_trail();
	json_object_del(last_of(lines), "time");

	scoped_heap char *text = json_dumps(lines, JSON_COMPACT);
	ck_assert_str_eq(text, "[{\"version\":1,\"sandbox\":\"s\",\"event\":\"network\","
			       "\"kind\":\"lookup\",\"outcome\":\"denied\"}]");
}

START_TEST(what_cannot_be_written_is_counted_until_it_can)
{
	file_put("home", "", 0);
	deny(1);
	deny(1);
	ck_assert(network_audit_flush(&audit, &record));
	ck_assert_int_eq(unlink("home"), 0);
	network_audit_flush(&audit, &record);

	json_auto_t *lines = read_trail();
	ck_assert_int_eq(add_up(lines, "count"), 2);
}

void network_audit_tests(TCase *tests)
{
	tcase_add_test(tests, a_denial_is_written_at_once_and_its_repeats_as_a_count);
	tcase_add_test(tests, a_flood_of_names_is_counted_and_hides_no_connection);
	tcase_add_test(tests, a_flood_of_connections_keeps_its_bytes_and_secrets);
	tcase_add_test(tests, a_proxy_can_forge_no_member_and_write_no_long_line);
	tcase_add_test(tests, what_cannot_be_written_is_counted_until_it_can);
}
