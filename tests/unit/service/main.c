/* The service's unit tests. They are a program of their own, since they need more libraries. */
#include <stdio.h>

#include "base/dir.h"
#include "tests/unit/service/harness.h"

#define TIME_LIMIT_S 60

static const struct {
	const char *name;
	void (*add)(TCase *tests);
} subjects[] = {
	{ "capacity", capacity_tests },	  { "daemon", daemon_tests },
	{ "database", database_tests },	  { "lifecycle", lifecycle_tests },
	{ "ownership", ownership_tests }, { "status", status_tests },
	{ "templates", template_tests },
};

static char *scratch;

static void enter_empty_dir(void)
{
	scoped_heap char *dir = xasprintf("%s/XXXXXX", scratch);

	ck_assert_ptr_nonnull(mkdtemp(dir));
	ck_assert_int_eq(chdir(dir), 0);
	unsetenv(MASTER_KEY_VARIABLE);
	unsetenv("WICK_API_KEY");
	stderr = fopen("log", "we"); /* the service's log; the sanitizers still write to fd 2 */
}

int main(void)
{
	scratch = xasprintf("%s/wick-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	if (!mkdtemp(scratch)) {
		perror(scratch);
		return 1;
	}

	Suite *suite = suite_create("service");
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++) {
		TCase *tests = tcase_create(subjects[i].name);

		tcase_set_timeout(tests, TIME_LIMIT_S);
		tcase_add_checked_fixture(tests, enter_empty_dir, NULL);
		subjects[i].add(tests);
		suite_add_tcase(suite, tests);
	}

	SRunner *runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);

	const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
	srunner_free(runner);
	dir_remove(AT_FDCWD, scratch, 8);
	return !passed;
}
