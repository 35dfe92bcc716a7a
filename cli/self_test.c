/*
 * Each check has a process of its own, so one that hangs or crashes is reported like any other
 * failure. Its sandboxes are never kept, and so end with that process.
 */
#include "cli/self_test.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/bug_report.h"
#include "cli/self_test_checks.h"
#include "cli/system_file.h"
#include "sandbox/store.h"

#define CHECK_TIMEOUT_S 180
#define CLEAN_UP_TIMEOUT_S 30

struct self_test {
	char *store;
	sigset_t awaited; /* SIGCHLD, and the signals that end the test */
	sigset_t old_mask;
	int ending_signal;
	/* The checks' processes write here. */
	struct shared {
		struct findings findings;
		struct err failure;
	} *shared;
};

/* A signal that our caller had us ignore, as nohup does, stays ignored. */
static void block_signals(sigset_t *awaited, sigset_t *old_mask)
{
	static const int ending[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM };
	struct sigaction old;

	sigemptyset(awaited);
	sigaddset(awaited, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(ending); i++) {
		if (sigaction(ending[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
			sigaddset(awaited, ending[i]);
	}
	sigprocmask(SIG_BLOCK, awaited, old_mask);
}

/* Returns false once the deadline has passed. */
static bool await_signal(struct self_test *test, uint64_t deadline)
{
	const uint64_t now = monotonic_ns();
	const struct timespec left = to_timespec(deadline - min_u64(now, deadline));
	const int number = sigtimedwait(&test->awaited, NULL, &left);

	if (number > 0 && number != SIGCHLD)
		test->ending_signal = number;
	return now < deadline;
}

static void kill_children(void)
{
	scoped_heap char *children = system_file_line("/proc/thread-self/children");
	char *rest = children;

	for (pid_t pid; (pid = (pid_t)strtol(rest, &rest, 10)) > 0;)
		kill(pid, SIGKILL);
}

/* The keepers that a check leaves become our children, and write to the store until they end. */
static int await_orphans(struct self_test *test, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + CLEAN_UP_TIMEOUT_S * NS_PER_S;

	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0;) {
		if (pid == 0 && !await_signal(test, deadline)) {
			kill_children();
			return fail(e, "its sandboxes did not end in %d s, and were killed",
				    CLEAN_UP_TIMEOUT_S);
		}
	}
	return 0;
}

static int await_check(struct self_test *test, pid_t pid, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + CHECK_TIMEOUT_S * NS_PER_S;
	int status;

	while (waitpid(pid, &status, WNOHANG) != pid) {
		if (!await_signal(test, deadline) || test->ending_signal) {
			kill(-pid, SIGKILL);
			return fail(e, "it did not finish in %d s", CHECK_TIMEOUT_S);
		}
	}
	if (WIFSIGNALED(status))
		return fail(e, "its process was ended by signal %d", WTERMSIG(status));
	*e = test->shared->failure;
	return status ? -1 : 0;
}

static int check_in_child(const struct self_test *test, const struct self_test_check *check)
{
	sigprocmask(SIG_SETMASK, &test->old_mask, NULL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setenv("WICK_HOME", test->store, true);
	return check->run(&test->shared->findings, &test->shared->failure);
}

static int run_check(struct self_test *test, const struct self_test_check *check, struct err *e)
{
	struct err ignored;
	const pid_t pid = fork();

	if (pid < 0)
		return fail_errno(e, "start a process");
	/* Both do this, as a shell does. Ctrl-C then reaches only the parent, which cleans up. */
	setpgid(pid, 0);
	if (pid == 0)
		_exit(check_in_child(test, check) < 0);

	const int result = await_check(test, pid, e);
	return await_orphans(test, result < 0 ? &ignored : e) < 0 ? -1 : result;
}

static void print_result(const char *verdict, const char *name, const char *text)
{
	scoped_heap char *shown = bug_report_hide_paths(text);

	text_sanitize(shown, strlen(shown));
	printf("%-4s  %-9s  %s\n", verdict, name, shown);
}

static bool run_checks(struct self_test *test)
{
	bool all_passed = true;
	struct err e;

	printf("\nWith real guests:\n");
	for (const struct self_test_check *check = self_test_checks; check->name; check++) {
		(void)fflush(stdout);

		const bool passed = run_check(test, check, &e) == 0;
		if (test->ending_signal)
			return false;
		print_result(passed ? "ok" : "FAIL", check->name,
			     passed ? test->shared->findings.summary : e.text);
		all_passed &= passed;
		if (!passed && check == self_test_checks) {
			printf("The other checks need a guest that boots.\n");
			break;
		}
	}
	return all_passed;
}

static int compare_times(const void *a, const void *b)
{
	const uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

static void print_timings(struct timing *timings)
{
	printf("\n%-40s %9s %9s %9s %5s\n", "Milliseconds on the host's clock:", "median", "least",
	       "most", "runs");
	for (size_t i = 0; i < TIMING_COUNT; i++) {
		const size_t count = timings[i].count;
		uint64_t *ns = timings[i].ns;

		if (!count)
			continue;
		qsort(ns, count, sizeof(*ns), compare_times);

		const uint64_t median = (ns[(count - 1) / 2] + ns[count / 2]) / 2;
		printf("%-40s %9.1f %9.1f %9.1f %5zu\n", timing_titles[i],
		       (double)median / NS_PER_MS, (double)ns[0] / NS_PER_MS,
		       (double)ns[count - 1] / NS_PER_MS, count);
	}
}

/*
 * The temporary store is a folder in the user's, so it has the file system that sandboxes will
 * have. If this process is killed, the next command collects it as garbage.
 */
static int run_in_temporary_store(struct self_test *test, struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	if (staging_begin(&staging, e) < 0)
		return -1;

	scoped_heap char *name = xasprintf("tmp/%s", staging.name);
	scoped_heap char *store = store_path(name);
	test->store = store;

	const bool passed = run_checks(test);
	struct timing *timings = test->shared->findings.timings;
	if (!test->ending_signal && timings[TIMING_BOOT].count)
		print_timings(timings);
	return passed;
}

int self_test_run(struct err *e)
{
	struct self_test test = { 0 };

	if (prctl(PR_SET_CHILD_SUBREAPER, 1UL) < 0)
		return fail_errno(e, "adopt the self-test's processes");
	test.shared = mmap(NULL, sizeof(*test.shared), PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (test.shared == MAP_FAILED)
		return fail_errno(e, "share memory with the self-test's processes");
	block_signals(&test.awaited, &test.old_mask);

	const int passed = run_in_temporary_store(&test, e);
	munmap(test.shared, sizeof(*test.shared));
	if (test.ending_signal)
		(void)raise(test.ending_signal);
	sigprocmask(SIG_SETMASK, &test.old_mask, NULL);
	return passed;
}
