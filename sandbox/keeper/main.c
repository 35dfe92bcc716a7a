/* wick-keeper: keeps one sandbox, works for one program's libwick, or trims the audit trail. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/child.h"
#include "base/fd.h"
#include "libwick/protocol.h"
#include "libwick/worker/fork_server.h"
#include "sandbox/audit/limit.h"
#include "sandbox/audit/trim.h"
#include "sandbox/keeper/client.h"
#include "sandbox/keeper/keeper.h"

static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

/* Our parent waits for us, so the work is left to a child that holds none of its files. */
static int trim_in_background(void)
{
	const int no_stdio[] = { -1, -1, -1 };

	if (child_detach(no_stdio, ARRAY_SIZE(no_stdio)) < 0)
		return EXIT_FAILURE;

	const pid_t pid = fork();
	if (pid == 0)
		audit_trim_unattended();
	return pid < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	raise_file_limit();
	children_keep_status(); /* our parent may have had the kernel discard it */
	(void)signal(SIGPIPE, SIG_IGN);
	if (strcmp(mode, FORK_SERVER_MODE) == 0)
		return fork_server_run(argv[2]);
	if (strcmp(mode, AUDIT_TRIM_MODE) == 0)
		return trim_in_background();
	if (strcmp(mode, KEEPER_RESUME) == 0 || strcmp(mode, KEEPER_CLONE) == 0 ||
	    strcmp(mode, KEEPER_BRIEF_CLONE) == 0)
		keeper_run(mode);
	(void)fputs("wick-keeper: this is a helper that wick and libwick start; run 'wick'\n",
		    stderr);
	return EXIT_FAILURE;
}
