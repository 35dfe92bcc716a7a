#include "base/text.h"
#include "tests/unit/suites.h"

START_TEST(only_printable_utf8_is_kept)
{
	static const char *const cases[][2] = {
		{ " ~\xc2\xa0\xe2\x82\xac\xf4\x8f\xbf\xbf",
		  " ~\xc2\xa0\xe2\x82\xac\xf4\x8f\xbf\xbf" },
		{ "\x1b[0m\n\t\x7f", "?[0m???" },
		{ "\xc2\x9b", "??" }, /* a C1 control */
		{ "\xc0\xaf", "??" }, /* overlong */
		{ "\xe0\x9f\xbf", "???" },
		{ "\xf0\x8f\xbf\xbf", "????" },
		{ "\xed\xa0\x80", "???" }, /* a surrogate */
		{ "\xf4\x90\x80\x80", "????" },
		{ "\x80\xff", "??" },
		{ "\xe2x\xe2\x82", "?x??" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const size_t len = strlen(cases[i][0]);
		scoped_heap char *text = memcpy(xzalloc(len), cases[i][0], len);

		text_sanitize(text, len);
		ck_assert_mem_eq(text, cases[i][1], len);
	}
}

START_TEST(numbers_are_plain_decimal_and_bounded)
{
	static const char *const bad[] = {
		"", "+1", "-1", " 1", "1 ", "0x1", "18446744073709551616"
	};
	uint64_t value = 7;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		ck_assert(!parse_u64(bad[i], strlen(bad[i]), UINT64_MAX, &value));
	ck_assert(!parse_u64("11", 2, 10, &value));
	ck_assert_uint_eq(value, 7);
	ck_assert(parse_u64("18446744073709551615", 20, UINT64_MAX, &value));
	ck_assert_uint_eq(value, UINT64_MAX);
}

void text_tests(TCase *tests)
{
	tcase_add_test(tests, only_printable_utf8_is_kept);
	tcase_add_test(tests, numbers_are_plain_decimal_and_bounded);
}
