/*
 * Runs a command in a guest, and prints "ms=" and the time that it took. If BENCH_PROFILE is not
 * empty, it marks that span for the tracer. Meanwhile it writes a line of dots to standard error,
 * so that the host can tell a slow guest from a stalled one.
 *
 *	stopwatch COMMAND [ARGUMENT]...
 */
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/child.h"
#include "base/util.h"
#include "bench/profile/marks.h"

#define DOT_MS 100

static int await_command(pid_t pid)
{
	struct pollfd process = { pidfd_open(pid, 0), POLLIN };

	if (process.fd < 0)
		err(1, "watch the command");
	while (poll(&process, 1, DOT_MS) == 0)
		(void)fputc('.', stderr);
	return child_wait(pid);
}

int main(int argc, char **argv)
{
	const char *profile = getenv("BENCH_PROFILE");
	pid_t pid;

	if (argc < 2)
		errx(2, "give a command");
	if (profile && *profile)
		MARK(MARK_BEGIN);

	const uint64_t began = monotonic_ns();

	errno = posix_spawnp(&pid, argv[1], NULL, NULL, argv + 1, environ);
	if (errno)
		err(1, "start %s", argv[1]);
	if (await_command(pid) != 0)
		errx(1, "%s failed", argv[1]);

	const uint64_t ended = monotonic_ns();

	MARK(MARK_END);
	(void)fputc('\n', stderr);
	return printf("ms=%f\n", (double)(ended - began) / NS_PER_MS) < 0;
}
