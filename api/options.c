#include "api/options.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#define ID_MAX 64

const char options_help[] =
	"Usage: wick-vmm [OPTION]...\n"
	"Run one microVM, driven through Firecracker's HTTP API on a Unix socket.\n"
	"\n"
	"  --api-sock PATH  socket to create (default /run/firecracker.socket)\n"
	"  --api-fd N       serve on an inherited socket instead; if it is a connected one,\n"
	"                   the monitor ends when its peer closes it\n"
	"  --id ID          name in GET / and the log (default anonymous-instance)\n"
	"  --no-seccomp     run without system call filters\n"
	"  --version        print the version\n"
	"  --help           print this text\n";

struct flag {
	const char *name;
	const char **value;
	bool *is_set;
};

static int take_flag(const struct flag *flag, char **argv, int *at, struct err *e)
{
	if (flag->value ? *flag->value != NULL : *flag->is_set)
		return fail(e, "%s is given twice; give it once", flag->name);
	if (!flag->value) {
		*flag->is_set = true;
		return 0;
	}
	*flag->value = argv[++*at];
	if (!*flag->value || strncmp(*flag->value, "--", 2) == 0)
		return fail(e, "%s has no value; put one after it", flag->name);
	return 0;
}

static int parse_flags(const struct flag *flags, int argc, char **argv, struct err *e)
{
	for (int at = 1; at < argc && strcmp(argv[at], "--") != 0; at++) {
		const struct flag *flag = flags;

		while (flag->name && strcmp(flag->name, argv[at]) != 0)
			flag++;
		if (!flag->name)
			return fail(e, "unknown argument '%s'; see --help", argv[at]);
		if (take_flag(flag, argv, &at, e) < 0)
			return -1;
	}
	return 0;
}

static bool has_argument(int argc, char **argv, const char *name)
{
	for (int at = 1; at < argc && strcmp(argv[at], "--") != 0; at++) {
		if (strcmp(argv[at], name) == 0)
			return true;
	}
	return false;
}

static bool is_instance_id(const char *id)
{
	size_t len = 0;

	while (isalnum((unsigned char)id[len]) || id[len] == '-')
		len++;
	return !id[len] && len >= 1 && len <= ID_MAX;
}

int options_parse(struct options *options, int argc, char **argv, struct err *e)
{
	const char *api_fd = NULL;
	const struct flag flags[] = {
		{ "--api-sock", .value = &options->api_sock },
		{ "--api-fd", .value = &api_fd },
		{ "--id", .value = &options->id },
		{ "--no-seccomp", .is_set = &options->no_seccomp },
		{ 0 },
	};
	uint64_t fd = 0;

	*options = (struct options){
		.help = has_argument(argc, argv, "--help") || has_argument(argc, argv, "-h"),
		.version = has_argument(argc, argv, "--version"),
	};
	if (options->help || options->version)
		return 0;
	if (parse_flags(flags, argc, argv, e) < 0)
		return -1;
	if (api_fd && options->api_sock)
		return fail(e, "--api-fd and --api-sock exclude each other; give one");
	if (api_fd && !parse_u64(api_fd, strlen(api_fd), INT_MAX, &fd))
		return fail(e, "--api-fd '%s' is not a descriptor; give its number", api_fd);
	if (options->id && !is_instance_id(options->id))
		return fail(e, "--id '%s' is invalid; use 1 to %d letters, digits and '-'",
			    options->id, ID_MAX);
	options->api_fd = api_fd ? (int)fd : -1;
	options->api_sock = options->api_sock ?: "/run/firecracker.socket";
	options->id = options->id ?: "anonymous-instance";
	return 0;
}
