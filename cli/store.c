/* The subcommands that list the store and remove from it. */
#include <inttypes.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "sandbox/store.h"
#include "sandbox/template.h"

static void print_row(json_t *item, enum base_kind kind, int name_width)
{
	const char *error = text_or_null_at(item, "error");
	scoped_buffer row = { 0 };
	scoped_heap char *date = date_at(item, kind == BASE_IMAGE ? "imported" : "built");

	buffer_printf(&row, "%-*s  %9.1f  %s", name_width, text_or_null_at(item, "name"),
		      (double)number_at(item, "bytes") / MiB, error ?: date);
	if (!error && kind == BASE_TEMPLATE)
		buffer_printf(&row, "  %4lld  %6lld  %7lld  %s", number_at(item, "cpus"),
			      number_at(item, "memory_mib"), number_at(item, "disk_mib"),
			      text_or_null_at(item, "image") ?: "(built-in)");
	print_line(&row);
}

static int list(const struct options *options, struct err *e)
{
	const enum base_kind kind = options->subcommand == &image_ls_command ? BASE_IMAGE :
									       BASE_TEMPLATE;
	json_auto_t *items = base_list(kind, e);
	size_t i, width = strlen("NAME");
	json_t *item;

	if (!items)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_incref(items));
	json_array_foreach(items, i, item)
		width = max_u64(width, json_string_length(json_object_get(item, "name")));
	printf("%-*s  %9s  %s\n", (int)width, "NAME", "MiB",
	       kind == BASE_IMAGE ? "IMPORTED" : "BUILT             CPUS  MEMORY     DISK  IMAGE");
	json_array_foreach(items, i, item)
		print_row(item, kind, (int)width);
	return 0;
}

/* If any name is wrong, nothing is removed. */
static int remove_all(const struct options *options, struct err *e)
{
	const enum base_kind kind = options->subcommand == &image_rm_command ? BASE_IMAGE :
									       BASE_TEMPLATE;

	for (char **name = options->operands; *name; name++) {
		if (base_check_exists(kind, *name, e) < 0)
			return -1;
	}
	for (char **name = options->operands; *name; name++) {
		if (base_remove(kind, *name, e) < 0 && e->code != ERR_NOT_FOUND)
			return -1;
	}
	return 0;
}

static int show_usage(const struct options *options, struct err *e)
{
	const struct store_usage all = store_measure();
	const struct {
		const char *name;
		struct store_part usage;
	} rows[] = { { "images", all.images },
		     { "templates", all.templates },
		     { "snapshots", all.snapshots },
		     { "sandboxes", all.sandboxes },
		     { "volumes", all.volumes } };
	json_t *json = options->text[OPTION_JSON] ? json_object() : NULL;

	if (!json)
		printf("%-9s  %5s  %9s\n", "KIND", "COUNT", "MiB");
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct store_part usage = rows[i].usage;

		if (json)
			json_object_set_new(json, rows[i].name,
					    json_pack("{sI sI}", "count", (json_int_t)usage.count,
						      "bytes", (json_int_t)usage.bytes));
		else
			printf("%-9s  %5" PRIu64 "  %9.1f\n", rows[i].name, usage.count,
			       (double)usage.bytes / MiB);
	}
	return json ? print_json(json) : 0;
}

static int64_t total_bytes(void)
{
	const struct store_usage all = store_measure();

	return (int64_t)(all.images.bytes + all.templates.bytes + all.snapshots.bytes +
			 all.sandboxes.bytes);
}

static int prune(const struct options *options, struct err *e)
{
	const int64_t before = total_bytes();

	if (store_prune(options->text[OPTION_ALL], e) < 0)
		return -1;

	const int64_t freed = before - total_bytes();
	return printf("Removed %.1f MiB.\n", freed > 0 ? (double)freed / MiB : 0) < 0;
}

const struct subcommand image_ls_command = {
	.name = "image ls",
	.summary = "list the images",
	.help = "Usage: wick image ls [--json]\nList the images. The JSON has their settings "
		"too.\n",
	.options = OPTIONS(OPTION_JSON),
	.run = list,
};

const struct subcommand template_ls_command = {
	.name = "template ls",
	.summary = "list the templates",
	.help = "Usage: wick template ls [--json]\n"
		"List the templates. The JSON has their settings and commands too.\n",
	.options = OPTIONS(OPTION_JSON),
	.run = list,
};

const struct subcommand image_rm_command = {
	.name = "image rm",
	.summary = "remove images",
	.help = "Usage: wick image rm NAME...\n"
		"Remove images. The templates and sandboxes that were made from them go on "
		"working.\n",
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = remove_all,
};

const struct subcommand template_rm_command = {
	.name = "template rm",
	.summary = "remove templates",
	.help = "Usage: wick template rm NAME...\n"
		"Remove templates. The sandboxes that were made from them go on working.\n",
	.operands_min = 1,
	.operands_max = SIZE_MAX,
	.run = remove_all,
};

const struct subcommand df_command = {
	.name = "df",
	.summary = "show the space that the store takes",
	.help = "Usage: wick df [--json]\n"
		"Show the space that images, templates, snapshots of images, sandboxes and\n"
		"volumes take.\n",
	.options = OPTIONS(OPTION_JSON),
	.run = show_usage,
};

const struct subcommand prune_command = {
	.name = "prune",
	.summary = "free space",
	.help = "Usage: wick prune [--all]\n"
		"Remove the snapshots of images and workspaces, which the next run makes again.\n"
		"Templates and volumes stay.\n"
		"\n"
		"  -a, --all  also remove the images that no template or sandbox uses\n",
	.options = OPTIONS(OPTION_ALL),
	.run = prune,
};
