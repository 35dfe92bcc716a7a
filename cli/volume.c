/* wick volume */
#include "sandbox/volume.h"

#include "cli/commands.h"
#include "cli/print.h"

static int print_description(const char *name, struct err *e)
{
	json_t *item = volume_describe(name, e);

	return item ? print_json(item) : -1;
}

static int create(const struct options *options, struct err *e)
{
	const char *name = options->operands[0], *size_text = options->text[OPTION_SIZE];
	const uint64_t size = size_text ? options->numbers[OPTION_SIZE] : VOLUME_SIZE_DEFAULT;

	if (size < VOLUME_SIZE_MIN || size > VOLUME_SIZE_MAX)
		return fail(e, "--size '%s' is out of range; give from 1M to 1024T", size_text);
	if (volume_create(name, size, e) < 0)
		return -1;
	return options->text[OPTION_JSON] ? print_description(name, e) : puts(name) < 0;
}

static void print_row(json_t *item, int name_width)
{
	json_t *users = json_object_get(item, "sandboxes");
	scoped_heap char *date = date_at(item, "created");
	scoped_buffer row = { 0 };

	buffer_printf(&row, "%-*s  ", name_width, text_at(item, "name"));
	if (text_or_null_at(item, "error"))
		buffer_printf(&row, "%s", text_at(item, "error"));
	else
		buffer_printf(&row, "%9.1f  %9.1f  %s  %9zu",
			      (double)number_at(item, "bytes") / MiB,
			      (double)number_at(item, "max_bytes") / MiB, date,
			      json_array_size(users));
	print_line(&row);
}

static int list(const struct options *options, struct err *e)
{
	json_auto_t *items = volume_list(e);
	size_t i, width = strlen("NAME");
	json_t *item;

	if (!items)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_incref(items));
	json_array_foreach(items, i, item)
		width = max_u64(width, strlen(text_at(item, "name")));
	printf("%-*s  %9s  %9s  %-16s  SANDBOXES\n", (int)width, "NAME", "MiB", "LIMIT", "CREATED");
	json_array_foreach(items, i, item)
		print_row(item, (int)width);
	return 0;
}

static int inspect(const struct options *options, struct err *e)
{
	return print_description(options->operands[0], e);
}

static int remove_all(const struct options *options, struct err *e)
{
	if (volumes_remove(options->operands, e) < 0)
		return -1;
	if (!options->text[OPTION_JSON])
		return 0;

	json_t *removed = json_array();
	for (char **name = options->operands; *name; name++)
		json_array_append_new(removed,
				      json_pack("{ss ss}", "name", *name, "state", "removed"));
	return print_json(removed);
}

const struct subcommand volume_create_command = {
	.name = "volume create",
	.summary = "make a folder in the store that sandboxes can mount",
	.help = "Usage: wick volume create [--size SIZE] [--json] NAME\n"
		"Make an empty volume, for '-v NAME:PATH'. It lasts until it is removed, and any\n"
		"number of sandboxes can use it at once.\n"
		"\n"
		"  --size SIZE  the most that it may hold, with K, M, G or T (default 10G)\n"
		"  --json       print its description, and not only its name\n",
	.options = OPTIONS(OPTION_SIZE, OPTION_JSON),
	.operands_min = 1,
	.operands_max = 1,
	.run = create,
};

const struct subcommand volume_ls_command = {
	.name = "volume ls",
	.summary = "list the volumes",
	.help = "Usage: wick volume ls [--json]\n"
		"List the volumes, with what each holds, its limit, and how many sandboxes use "
		"it.\n",
	.options = OPTIONS(OPTION_JSON),
	.run = list,
};

const struct subcommand volume_inspect_command = {
	.name = "volume inspect",
	.summary = "describe a volume",
	.help = "Usage: wick volume inspect NAME\n"
		"Print a volume's size, its limit, its folder and the sandboxes that use it, as "
		"JSON.\n",
	.options = OPTIONS(OPTION_JSON),
	.operands_min = 1,
	.operands_max = 1,
	.run = inspect,
};

const struct subcommand volume_rm_command = {
	.name = "volume rm",
	.summary = "remove volumes, with their files",
	.help = "Usage: wick volume rm [--json] NAME...\n"
		"Remove volumes and their files. If a sandbox or a snapshot uses any, none is "
		"removed.\n",
	.options = OPTIONS(OPTION_JSON),
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = remove_all,
};
