/*
 * Checks that a file system behaves as POSIX and Linux say. It prints a line for each check:
 * "pass NAME", or "fail NAME" and the reason.
 *
 *	posix-checks FOLDER [PART_OF_NAME]
 */
#include <err.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "tests/posix/check.h"

#define CHECKS_MAX 512
#define REASON_MAX 512
#define HANG_MS 30000

static struct check {
	const char *name;
	void (*run)(void);
} checks[CHECKS_MAX];
static size_t check_count;
static char *reason; /* shared with a check and its children; the first to fail fills it */

void add_check(const char *name, void (*run)(void))
{
	if (check_count == CHECKS_MAX)
		errx(2, "raise CHECKS_MAX");
	checks[check_count++] = (struct check){ .name = name, .run = run };
}

static _Noreturn void end_check(const char *file, int line, const char *text, const char *outcome)
{
	if (!*reason)
		(void)snprintf(reason, REASON_MAX, "%s:%d: %s %s", file, line, text, outcome);
	_exit(1);
}

long expect_success(long result, const char *text, const char *file, int line)
{
	if (result < 0)
		end_check(file, line, text, xasprintf("gave %s", strerrorname_np(errno)));
	return result;
}

void expect_error(long result, int errnum, const char *text, const char *file, int line)
{
	if (result >= 0 || errno != errnum)
		end_check(file, line, text,
			  xasprintf("gave %s, not %s",
				    result < 0 ? strerrorname_np(errno) : "success",
				    strerrorname_np(errnum)));
}

void expect_equal(long actual, long wanted, const char *text, const char *file, int line)
{
	if (actual != wanted)
		end_check(file, line, text, xasprintf("is %ld, not %ld", actual, wanted));
}

static _Noreturn void run_alone(const struct check *check)
{
	OK(setpgid(0, 0));
	OK(mkdir(check->name, 0777));
	OK(chdir(check->name));
	check->run();
	_exit(0);
}

/* A process that waits for a file server may not die, so one that hangs is not waited for. */
static void run_check(const struct check *check)
{
	int outcome = 0;

	*reason = '\0';

	const pid_t pid = fork();
	if (pid == 0)
		run_alone(check);

	scoped_fd process = pidfd_open(pid, 0);
	if (process < 0)
		err(2, "start %s", check->name);

	const bool has_ended = poll(&(struct pollfd){ process, POLLIN }, 1, HANG_MS) == 1;
	kill(-pid, SIGKILL);
	if (!has_ended)
		printf("fail %s it hangs\n", check->name);
	else if (waitpid(pid, &outcome, 0) == pid && outcome == 0 && !*reason)
		printf("pass %s\n", check->name);
	else
		printf("fail %s %s\n", check->name,
		       *reason ? reason : strsignal(WTERMSIG(outcome)));
	(void)fflush(stdout);
}

int main(int argc, char **argv)
{
	if (argc < 2 || argc > 3)
		errx(2, "give a folder, and perhaps part of a check's name");
	reason = mmap(NULL, REASON_MAX, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (reason == MAP_FAILED || chdir(argv[1]) < 0)
		err(2, "begin in %s", argv[1]);
	umask(0);
	for (size_t i = 0; i < check_count; i++) {
		if (argc == 2 || strstr(checks[i].name, argv[2]))
			run_check(&checks[i]);
	}
	return 0;
}
