/* wick-keeper: keeps one sandbox, works for one program's libwick, or trims the audit trail. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/child.h"
#include "base/fd.h"
#include "libwick/protocol.h"
#include "libwick/worker/fork_server.h"
#include "sandbox/audit/limit.h"
#include "sandbox/keeper/client.h"
#include "sandbox/keeper/keeper.h"

static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

/* Whoever starts us waits for us at once, and so is left with no child. */
static void continue_in_background(void)
{
	const pid_t pid = fork();

	if (pid < 0)
		dprintf(KEEPER_STARTER_FD, "%cstart wick-keeper: %m", KEEPER_FAILED);
	if (pid != 0)
		_exit(pid < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	const struct keeper_mode *mode = keeper_find_mode(name);
	const bool is_fork_server = strcmp(name, FORK_SERVER_MODE) == 0;

	if (!mode && !is_fork_server && strcmp(name, AUDIT_TRIM_MODE) != 0) {
		(void)fputs(
			"wick-keeper: this is a helper that wick and libwick start; run 'wick'\n",
			stderr);
		return EXIT_FAILURE;
	}
	raise_file_limit();
	children_keep_status(); /* our parent may have had the kernel discard it */
	(void)signal(SIGPIPE, SIG_IGN);
	if (is_fork_server)
		return fork_server_run(argv[2]);
	if (keeper_detaches(name))
		continue_in_background();
	if (mode)
		keeper_run(mode);
	audit_trim_unattended();
	return EXIT_SUCCESS;
}
