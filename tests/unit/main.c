#include <ftw.h>
#include <signal.h>
#include <stdio.h>

#include "tests/unit/suites.h"

#define TIME_LIMIT_S 60

static const struct {
	const char *name;
	void (*add)(TCase *tests);
} subjects[] = {
	{ "agent_connection", agent_connection_tests },
	{ "block", block_tests },
	{ "block_with_io_uring", block_with_io_uring_tests },
	{ "block_async", block_async_tests },
	{ "boot", boot_tests },
	{ "cpu", cpu_tests },
	{ "arm_registers", arm_register_tests },
	{ "disk", disk_tests },
	{ "err", err_tests },
	{ "fields", fields_tests },
	{ "fs", fs_tests },
	{ "guest_memory", guest_memory_tests },
	{ "http", http_tests },
	{ "iov", iov_tests },
	{ "job_watch", job_watch_tests },
	{ "limiter", limiter_tests },
	{ "loader", loader_tests },
	{ "mmds", mmds_tests },
	{ "net", net_tests },
	{ "network", network_tests },
	{ "network_audit", network_audit_tests },
	{ "output", output_tests },
	{ "archive", archive_tests },
	{ "pit", pit_tests },
	{ "rules", rules_tests },
	{ "serial", serial_tests },
	{ "small_devices", small_devices_tests },
	{ "state_file", state_file_tests },
	{ "stream", stream_tests },
	{ "text", text_tests },
	{ "transport", transport_tests },
	{ "virtq", virtq_tests },
	{ "vsock", vsock_tests },
};

static char *scratch;

/* Relative paths keep socket addresses short, wherever TMPDIR is. */
static void enter_empty_dir(void)
{
	scoped_heap char *dir = xasprintf("%s/XXXXXX", scratch);

	ck_assert_ptr_nonnull(mkdtemp(dir));
	ck_assert_int_eq(chdir(dir), 0);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static Suite *make_suite(void)
{
	Suite *suite = suite_create("unit");

	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++) {
		TCase *tests = tcase_create(subjects[i].name);

		tcase_set_timeout(tests, TIME_LIMIT_S);
		tcase_add_checked_fixture(tests, enter_empty_dir, NULL);
		subjects[i].add(tests);
		suite_add_tcase(suite, tests);
	}
	return suite;
}

int main(void)
{
	scratch = xasprintf("%s/wick-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	if (!mkdtemp(scratch)) {
		perror(scratch);
		return 1;
	}
	(void)signal(SIGPIPE, SIG_IGN); /* as in the monitor */

	SRunner *runner = srunner_create(make_suite());
	srunner_run_all(runner, CK_ENV);
	bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;

	srunner_free(runner);
	if (nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) < 0)
		perror(scratch);
	return !passed;
}
