#include "tests/unit/suites.h"

START_TEST(error_names_context_cause_and_remedy)
{
	struct err e;

	errno = ENOENT;
	ck_assert_int_eq(fail_errno(&e, "open %s", "a"), -1);
	ck_assert_int_eq(wrap(&e, "drive %d", 1), -1);
	ck_assert_str_eq(e.text, "drive 1: open a: No such file or directory; check the path");
	ck_assert_int_eq(advise(&e, "make it"), -1);
	ck_assert_str_eq(e.text, "drive 1: open a: No such file or directory; make it");
	ck_assert_int_eq(e.errnum, ENOENT);
}

START_TEST(advice_is_added_where_there_was_none)
{
	struct err e;

	err_set(&e, ERR_CORRUPT, 0, "read a;b");
	err_advise(&e, "copy it");
	ck_assert_str_eq(e.text, "read a;b; copy it");
	ck_assert_int_eq(e.code, ERR_CORRUPT);
}

START_TEST(long_error_loses_its_middle)
{
	const char *end = "0: Is a directory; name a file";

	err_set(&last_error, ERR_OTHER, EISDIR, "open %05000d", 0);
	err_prefix(&last_error, "kernel");
	ck_assert_mem_eq(last_error.text, "kernel: open 000", 16);
	assert_error_says("0...0");
	ck_assert_str_eq(last_error.text + strlen(last_error.text) - strlen(end), end);
}

void err_tests(TCase *tests)
{
	tcase_add_test(tests, error_names_context_cause_and_remedy);
	tcase_add_test(tests, advice_is_added_where_there_was_none);
	tcase_add_test(tests, long_error_loses_its_middle);
}
