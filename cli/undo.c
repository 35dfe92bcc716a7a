/* wick undo */
#include "sandbox/workspace/undo.h"

#include <stdio.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/sync.h"

static void print_row(size_t number, json_t *item)
{
	json_t *paths = json_object_get(item, "paths");
	scoped_heap char *date = date_at(item, "time");
	scoped_buffer row = { 0 };

	buffer_printf(&row, "%5zu  %s  %7lld ", number, date, number_at(item, "change_count"));
	for (size_t i = 0; i < json_array_size(paths); i++)
		buffer_printf(&row, "%s %s", i ? "," : "",
			      json_string_value(json_array_get(paths, i)));
	if ((size_t)number_at(item, "change_count") > json_array_size(paths))
		buffer_printf(&row, ", ...");
	print_line(&row);
}

static int list(const char *dir, const struct options *options, struct err *e)
{
	json_auto_t *items = undo_list(dir, e);

	if (!items)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_incref(items));
	puts("UNDOS  WRITTEN           CHANGES  PATHS");
	for (size_t i = 0; i < json_array_size(items); i++)
		print_row(i + 1, json_array_get(items, i));
	return 0;
}

static void tell_sandboxes(const char *dir)
{
	struct err ignored;
	json_auto_t *all = sandbox_list(NULL, &ignored);
	json_auto_t *ids = sync_list_sandboxes(all, dir);

	for (size_t i = 0; i < json_array_size(ids); i++) {
		scoped_sandbox *sandbox = sandbox_open(text_in(ids, i), &ignored);

		if (sandbox)
			stored_workspace_note_undo(&sandbox->record);
	}
}

static int undo(const struct options *options, struct err *e)
{
	const bool redoes = options->text[OPTION_REDO];
	scoped_workspace workspace = WORKSPACE_INIT;
	scoped_changes changes = { .other_version = redoes ? "the undone" : "the earlier" };
	json_auto_t *report = json_object();

	if (redoes && options->text[OPTION_LIST])
		return fail(e, "--list and --redo do not go together; give one");
	if (workspace_open(&workspace, options->operands[0] ?: ".", NULL, NULL, e) < 0)
		return -1;
	if (options->text[OPTION_LIST])
		return list(workspace.path, options, e);

	const int result = undo_last(workspace.dir, workspace.path, redoes, &changes, e);
	if (changes_count(&changes))
		tell_sandboxes(workspace.path);
	return sync_conclude(result, &changes, report, workspace.path, options);
}

const struct subcommand undo_command = {
	.name = "undo",
	.summary = "reverse the last write-back to a folder",
	.help = "Usage: wick undo [--list | --redo] [--json] [FOLDER]\n"
		"Reverse the last write-back to a workspace, by default the present folder. Each\n"
		"further undo goes one further back. What you have changed since stays.\n"
		"\n"
		"  --list  show the write-backs that can be undone, newest first\n"
		"  --redo  reverse the last undo\n",
	.options = OPTIONS(OPTION_JSON, OPTION_LIST, OPTION_REDO),
	.operands_max = 1,
	.run = undo,
};
