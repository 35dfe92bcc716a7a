/* The HTTP statuses of error codes, which clients and nodes of other releases rely on. */
#include "service/http/status.h"

#include "tests/unit/service/harness.h"

static const int statuses[] = {
	[ERR_OTHER] = 500,	  [ERR_CORRUPT] = 500,	    [ERR_INCOMPATIBLE] = 500,
	[ERR_GUEST] = 500,	  [ERR_INVALID] = 400,	    [ERR_UNAUTHENTICATED] = 401,
	[ERR_DENIED] = 403,	  [ERR_NOT_FOUND] = 404,    [ERR_CONFLICT] = 409,
	[ERR_MOVED] = 410,	  [ERR_PRECONDITION] = 412, [ERR_TOO_LARGE] = 413,
	[ERR_OUT_OF_RANGE] = 416, [ERR_OVER_QUOTA] = 429,   [ERR_CANCELLED] = 499,
	[ERR_UNSUPPORTED] = 501,  [ERR_UNREACHABLE] = 502,  [ERR_UNAVAILABLE] = 503,
	[ERR_TIMED_OUT] = 504,	  [ERR_NO_SPACE] = 507,
};

START_TEST(each_code_has_its_status_and_comes_back_from_it)
{
	for (enum err_code code = 0; code < ARRAY_SIZE(statuses); code++) {
		const struct err e = { .code = code };

		ck_assert_int_eq(http_status_of(&e), statuses[code]);
		ck_assert_int_eq(err_is_server_fault(&e), statuses[code] >= 500);
		ck_assert_int_eq(err_code_of_status(statuses[code]),
				 statuses[code] == 500 ? ERR_OTHER : code);
	}
}

START_TEST(an_unknown_status_keeps_its_class)
{
	ck_assert_int_eq(err_code_of_status(418), ERR_INVALID);
	ck_assert_int_eq(err_code_of_status(599), ERR_OTHER);
}

void status_tests(TCase *tests)
{
	tcase_add_test(tests, each_code_has_its_status_and_comes_back_from_it);
	tcase_add_test(tests, an_unknown_status_keeps_its_class);
}
