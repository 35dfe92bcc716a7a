/*
 * Runs a command in a guest, and prints "ms=" and the time that it took. If BENCH_PROFILE is not
 * empty, it marks that span for the tracer.
 *
 *	stopwatch COMMAND [ARGUMENT]...
 */
#include <err.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <unistd.h>

#include "base/child.h"
#include "base/util.h"
#include "bench/profile/marks.h"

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
	if (child_wait(pid) != 0)
		errx(1, "%s failed", argv[1]);

	const uint64_t ended = monotonic_ns();

	MARK(MARK_END);
	return printf("ms=%f\n", (double)(ended - began) / NS_PER_MS) < 0;
}
