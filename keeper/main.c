/* wick-keeper: keeps one sandbox, or does the work of one program's libwick. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "keeper/keeper.h"
#include "keeper/porter.h"
#include "libwick/protocol.h"
#include "sandbox/keeper_link.h"

static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	raise_file_limit();
	(void)signal(SIGCHLD, SIG_DFL); /* or a helper's exit status would be thrown away */
	(void)signal(SIGPIPE, SIG_IGN);
	if (strcmp(mode, PORTER_MODE) == 0)
		return porter_run(argv[2]);
	if (strcmp(mode, KEEPER_RESUME) == 0 || strcmp(mode, KEEPER_CLONE) == 0 ||
	    strcmp(mode, KEEPER_BRIEF_CLONE) == 0)
		keeper_run(mode);
	(void)fputs("wick-keeper: this is a helper that wick and libwick start; run 'wick'\n",
		    stderr);
	return EXIT_FAILURE;
}
