#include "cli/dispatch.h"

#include "base/child.h"
#include "base/fd.h"
#include "base/kvm/device.h"
#include "base/version.h"
#include "cli/emulate.h"
#include "cli/print.h"
#include "sandbox/store.h"

static const struct subcommand *const *subcommands;

static void print_help(FILE *to)
{
	(void)fputs("Usage: wick COMMAND [ARGUMENT]...\nRun untrusted code in microVMs.\n\n", to);
	for (size_t i = 0; subcommands[i]; i++)
		(void)fprintf(to, "  %-15s %s\n", subcommands[i]->name,
			      subcommands[i]->summary ?: "");
	(void)fputs("\n'wick COMMAND --help' says more, and 'wick --version' names the release.\n",
		    to);
}

static bool asks_for_help(const char *word)
{
	return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static int run_subcommand(const struct subcommand *subcommand, int argc, char **argv, struct err *e)
{
	struct options options;

	if (options_parse(&options, subcommand, argc, argv, e) < 0)
		return -1;
	if (options.text[OPTION_HELP]) {
		subcommand_print_help(subcommand);
		return 0;
	}
	if (options.text[OPTION_EMULATE] && !getenv("WICK_IS_EMULATED"))
		return emulate_subcommand(&options, argv, e);

	/* The monitor would say the same, but only after an image had been pulled for nothing. */
	scoped_fd kvm_fd = subcommand->needs_kvm ? kvm_device_open(e) : -1;
	if (subcommand->needs_kvm && kvm_fd < 0) {
		e->errnum = 0; /* so that its own remedy stays */
		if (subcommand_takes(subcommand, OPTION_EMULATE))
			return advise(e, "or try --emulate");
		return -1;
	}

	const int status = subcommand->run(&options, e);
	store_collect_garbage();
	cgroups_sweep();
	return status;
}

static int exec_program(const char *program, char **argv, struct err *e)
{
	scoped_heap char *path = installed_path(program, e);

	if (!path)
		return -1;
	execv(path, argv);
	(void)fail_errno(e, "start %s", path);
	return advise(e, "run 'make all'");
}

static int dispatch(int argc, char **argv, struct err *e)
{
	const char *first = argv[1], *second = argv[2] ?: "";
	scoped_heap char *both = xasprintf("%s %s", first, second);
	bool is_group = false;

	if (strcmp(first, "--version") == 0)
		return puts("wick " WICK_VERSION) < 0;
	for (size_t i = 0; subcommands[i]; i++) {
		const char *name = subcommands[i]->name;
		const int name_argc = (strcmp(name, first) == 0) + 2 * (strcmp(name, both) == 0);

		if (name_argc && subcommands[i]->program)
			return exec_program(subcommands[i]->program, argv, e);
		if (name_argc)
			return run_subcommand(subcommands[i], argc - name_argc, argv + name_argc,
					      e);
		is_group |= strncmp(name, both, strlen(first) + 1) == 0;
	}
	if (asks_for_help(is_group ? second : first)) {
		print_help(stdout);
		return 0;
	}
	if (is_group && !*second)
		return fail(e, "'%s' needs a second word; see 'wick --help'", first);
	return fail(e, "unknown command '%s'; see 'wick --help'", is_group ? both : first);
}

int dispatch_main(const struct subcommand *const *table, int argc, char **argv)
{
	struct err e;

	subcommands = table;
	if (fd_reserve_stdio() < 0)
		return EXIT_WICK_FAILED;
	if (argc < 2) {
		print_help(stderr);
		return EXIT_WICK_FAILED;
	}
	children_keep_status(); /* our parent may have had the kernel discard it */

	int status = dispatch(argc, argv, &e);
	if (status >= 0 && fflush(stdout) != 0)
		status = fail_errno(&e, "write standard output");
	if (status >= 0)
		return status;
	say("%s", e.text);
	return EXIT_WICK_FAILED;
}
