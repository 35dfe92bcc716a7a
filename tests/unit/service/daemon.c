/* The service as a process with children. */
#include "service/daemon.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/child.h"
#include "sandbox/store/installed_programs.h"
#include "tests/unit/service/harness.h"

/* Waits for its child only after the child's own child, an orphan, has been reaped. */
static void *run_child(void *status)
{
	pid_t orphan;
	int ends[2];

	ck_assert_int_eq(pipe(ends), 0);

	const pid_t child = fork();
	if (child == 0) {
		orphan = fork();
		_exit(orphan && write(ends[1], &orphan, sizeof(orphan)) > 0 ? 7 : 0);
	}
	ck_assert_int_eq(read(ends[0], &orphan, sizeof(orphan)), sizeof(orphan));
	while (kill(orphan, 0) == 0)
		sched_yield();
	*(int *)status = child_wait(child);
	kill(getpid(), SIGTERM);
	return NULL;
}

START_TEST(orphans_are_reaped_and_a_thread_still_gets_its_childs_status)
{
	scoped_fd signal_fd = daemon_prepare(&last_error);
	pthread_t thread;
	int status;

	ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, true), 0);
	ck_assert_int_eq(pthread_create(&thread, NULL, run_child, &status), 0);
	daemon_await_stop(signal_fd);
	pthread_join(thread, NULL);
	ck_assert_int_eq(status, W_EXITCODE(7, 0));
}

START_TEST(a_child_copies_none_of_the_services_descriptors)
{
	/* The name is relative to this program's folder. */
	char *const argv[] = { "../../../../../../../../../../../../bin/grep", "FDSize",
			       "/proc/self/status", NULL };
	char line[64] = "";
	int ends[2];

	assert_ok(spawn_thread_start(&last_error));
	assert_ok(pipe(ends));
	assert_ok(dup2(ends[1], 1000));

	const pid_t pid = installed_spawn(argv, (int[]){ -1, 1000 }, 2, SPAWN_DETACHED,
					  &last_error);
	assert_ok(pid);
	ck_assert_int_eq(child_wait(pid), 0);
	assert_ok(read(ends[0], line, sizeof(line) - 1));
	ck_assert_str_eq(line, "FDSize:\t64\n");
}

void daemon_tests(TCase *tests)
{
	tcase_add_test(tests, orphans_are_reaped_and_a_thread_still_gets_its_childs_status);
	tcase_add_test(tests, a_child_copies_none_of_the_services_descriptors);
}
