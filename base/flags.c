#include "base/flags.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define ID_MAX 64

/* Returns how many arguments the flag at the start of @argv has used, or -1. */
static int parse_flag(struct flag *flag, char **argv, void *context, struct err *e)
{
	const char *text = argv[1];

	while (flag->name && strcmp(flag->name, argv[0]) != 0)
		flag++;
	if (!flag->name)
		return fail(e, "unknown argument '%s'; see --help", argv[0]);
	if (flag->is_unsupported)
		return fail(e, "Wick does not support %s; leave it out", flag->name);
	if (flag->is_seen && !flag->add)
		return fail(e, "%s is given twice; give it once", flag->name);
	flag->is_seen = true;
	if (flag->is_set)
		*flag->is_set = true;
	if (!flag->value && !flag->number && !flag->add)
		return 1;

	if (!text || strncmp(text, "--", 2) == 0)
		return fail(e, "%s has no value; put one after it", flag->name);
	if (flag->value)
		*flag->value = text;
	if (flag->number && !parse_u64(text, strlen(text), flag->max, flag->number))
		return fail(e, "%s '%s' is invalid; give a number up to %" PRIu64, flag->name, text,
			    flag->max);
	return flag->add && flag->add(context, text, e) < 0 ? -1 : 2;
}

char **flags_parse(struct flag *flags, char **argv, void *context, struct err *e)
{
	for (argv += *argv != NULL; *argv && strcmp(*argv, "--") != 0;) {
		const int used = parse_flag(flags, argv, context, e);

		if (used < 0)
			return NULL;
		argv += used;
	}
	return *argv ? argv + 1 : argv;
}

bool flags_contain(char **argv, const char *name)
{
	for (argv += *argv != NULL; *argv && strcmp(*argv, "--") != 0; argv++) {
		if (strcmp(*argv, name) == 0)
			return true;
	}
	return false;
}

int flags_check_id(const char *id, struct err *e)
{
	size_t len = 0;

	while (isalnum((unsigned char)id[len]) || id[len] == '-')
		len++;
	if (id[len] || len < 1 || len > ID_MAX)
		return fail(e, "--id '%s' is invalid; use 1 to %d letters, digits and '-'", id,
			    ID_MAX);
	return 0;
}
