/* The SSH helper: the guest's end of each SSH channel, which needs nothing from the image. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/ssh/actions.h"
#include "proto/ssh_helper.h"

#define EXIT_WICK_FAILED 125

static const struct {
	const char *name;
	int argc;
	action_fn *run;
} actions[] = {
	{ SSH_HELPER_SHELL, 0, shell_run },	      { SSH_HELPER_EXEC, 1, shell_run },
	{ SSH_HELPER_SFTP, 0, sftp_serve },	      { SSH_HELPER_FIND, 1, shell_find_program },
	{ SSH_HELPER_CONNECT, 2, connect_and_relay },
};

static int run(int argc, char **argv, struct err *e)
{
	if (argc > 1 && strcmp(argv[1], SSH_HELPER_HOME) == 0) {
		(void)!chdir(getenv("HOME") ?: "/");
		argc--;
		argv++;
	}
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (argc == 2 + actions[i].argc && strcmp(argv[1], actions[i].name) == 0)
			return actions[i].run(argv + 2, e);
	}
	return fail(e, "this program is a part of wick; run 'wick ssh' on the host");
}

int main(int argc, char **argv)
{
	struct err e;
	const int status = run(argc, argv, &e);

	if (status >= 0)
		return status;
	(void)fprintf(stderr, "wick: %s\n", e.text);
	return EXIT_WICK_FAILED;
}
