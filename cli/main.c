#include <stdio.h>
#include <string.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/commands.h"

static const char help[] =
	"Usage: wick COMMAND [ARGUMENT]...\n"
	"Run untrusted code in microVMs.\n"
	"\n"
	"  run     run a command in a fresh sandbox\n"
	"  doctor  say whether this host can run microVMs, and what to do if not\n"
	"\n"
	"'wick COMMAND --help' says more, and 'wick --version' names the release.\n";

int report(struct err *e)
{
	text_sanitize(e->text, strlen(e->text));
	(void)fprintf(stderr, "wick: %s\n", e->text);
	return EXIT_WICK_FAILED;
}

int main(int argc, char **argv)
{
	const char *command = argc > 1 ? argv[1] : NULL;
	struct err e;

	if (fd_reserve_stdio() < 0)
		return EXIT_WICK_FAILED;
	if (!command) {
		(void)fputs(help, stderr);
		return EXIT_WICK_FAILED;
	}
	if (strcmp(command, "run") == 0)
		return run_main(argc - 1, argv + 1);
	if (strcmp(command, "doctor") == 0)
		return doctor_main(argc - 1, argv + 1);
	if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0 ||
	    strcmp(command, "help") == 0)
		return fputs(help, stdout) < 0;
	if (strcmp(command, "--version") == 0)
		return puts("wick " WICK_VERSION) < 0;
	(void)fail(&e, "unknown command '%s'; see 'wick --help'", command);
	return report(&e);
}
