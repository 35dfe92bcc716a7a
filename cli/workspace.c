/* wick sync, diff, apply and undo */
#include "cli/commands.h"
#include "cli/print.h"

/* Lists the changes even after a failure. Returns an exit status, or -1. */
static int finish(const struct options *options, int result, const struct changes *changes,
		  json_t *report, const char *dir)
{
	print_changes(changes, report, dir);
	if (result < 0)
		return -1;
	return options->text[OPTION_JSON] ? print_json(json_incref(report)) : 0;
}

static int sync_workspace(const struct options *options, struct err *e)
{
	const char *id = options->operands[0];
	scoped_heap char *here = realpath(".", NULL);
	scoped_sandbox *sandbox = id ? sandbox_open(id, e) : workspace_find_sandbox(here ?: "?", e);
	scoped_changes changes = { 0 };
	const struct sync_options how = { .signal_fd = -1, .changes = &changes };
	json_auto_t *report = json_object();

	if (!sandbox)
		return -1;

	scoped_workspace *workspace = workspace_reopen(sandbox, e);
	if (!workspace)
		return -1;
	if (!options->text[OPTION_REVIEW] && !workspace_needs_review(workspace)) {
		const int result = workspace_sync(workspace, sandbox, &how, e);

		return finish(options, result, &changes, report, workspace_path(workspace));
	}

	const ssize_t count = workspace_fetch_for_review(workspace, sandbox, &how, e);
	json_object_set_new(report, "waiting", json_integer(count));

	const int status = finish(options, (int)count, &changes, report, workspace_path(workspace));
	if (count >= 0)
		print_review_count(sandbox, count);
	return status;
}

/* The operands are [SANDBOX] [PATH]... The caller closes @named after the review. */
static struct review *open_review(const struct options *options, struct sandbox **named,
				  struct err *e)
{
	const char *first = options->operands[0];

	if (first && !strchr(first, '/'))
		*named = sandbox_open(first, e);
	return review_open(*named, options->operands + (*named != NULL), e);
}

static int diff(const struct options *options, struct err *e)
{
	scoped_sandbox *sandbox = NULL;
	scoped_review *review = open_review(options, &sandbox, e);

	if (!review)
		return -1;
	return review_print(review, options->text[OPTION_STAT], stdout, e);
}

static int apply(const struct options *options, struct err *e)
{
	scoped_sandbox *sandbox = NULL;
	scoped_review *review = open_review(options, &sandbox, e);
	scoped_changes changes = { 0 };
	json_auto_t *report = json_object();

	if (!review)
		return -1;

	const int result = review_apply(review, &changes, e);
	if (result > 0)
		say("%s", e->text);
	return finish(options, result, &changes, report, review_dir(review));
}

static int list_write_backs(const struct options *options, struct workspace *workspace,
			    struct err *e)
{
	json_auto_t *items = workspace_list_write_backs(workspace, e);

	if (!items)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_incref(items));
	puts("UNDOS  WRITTEN           CHANGES  PATHS");
	for (size_t i = 0; i < json_array_size(items); i++) {
		json_t *item = json_array_get(items, i), *paths = json_object_get(item, "paths");
		const size_t count = number_at(item, "change_count");
		scoped_heap char *date = date_at(item, "time");
		scoped_buffer row = { 0 };

		buffer_printf(&row, "%5zu  %s  %7zu ", i + 1, date, count);
		for (size_t k = 0; k < json_array_size(paths); k++)
			buffer_printf(&row, "%s %s", k ? "," : "", text_in(paths, k));
		if (count > json_array_size(paths))
			buffer_printf(&row, ", ...");
		print_line(&row);
	}
	return 0;
}

static int undo(const struct options *options, struct err *e)
{
	const struct workspace_spec spec = { .dir = options->operands[0] ?: "." };
	scoped_changes changes = { 0 };
	json_auto_t *report = json_object();

	if (options->text[OPTION_REDO] && options->text[OPTION_LIST])
		return fail(e, "--list and --redo do not go together; give one");

	scoped_workspace *workspace = workspace_open(&spec, e);
	if (!workspace)
		return -1;
	if (options->text[OPTION_LIST])
		return list_write_backs(options, workspace, e);

	const int result = workspace_undo(workspace, options->text[OPTION_REDO], &changes, e);
	return finish(options, result, &changes, report, workspace_path(workspace));
}

const struct subcommand sync_command = {
	.name = "sync",
	.summary = "exchange changes between a sandbox and its workspace",
	.help = "Usage: wick sync [--review] [--json] [SANDBOX]\n"
		"Bring back what has changed in a sandbox's /workspace, and send it the folder's\n"
		"changes. Its commands run on. Without SANDBOX, it is the one whose workspace is\n"
		"the present folder.\n"
		"\n"
		"  --review  let the sandbox's changes wait for 'wick diff' and 'wick apply'\n",
	.options = OPTIONS(OPTION_REVIEW, OPTION_JSON),
	.operands_max = 1,
	.run = sync_workspace,
};

const struct subcommand diff_command = {
	.name = "diff",
	.summary = "show the changes that wait for review, and what is withheld",
	.help = "Usage: wick diff [--stat] [SANDBOX] [PATH]...\n"
		"Show what 'wick apply' would write, against the folder as it is now, or only "
		"that\n"
		"at these paths. Without SANDBOX, it is the one whose changes wait for the "
		"folder.\n"
		"\n"
		"  --stat  count each file's changed lines, and leave the lines out\n",
	.options = OPTIONS(OPTION_STAT),
	.operands_max = SIZE_MAX,
	.run = diff,
};

const struct subcommand apply_command = {
	.name = "apply",
	.summary = "write the changes that wait for review, or a withheld file",
	.help = "Usage: wick apply [--json] [SANDBOX] [PATH]...\n"
		"Write the changes that 'wick diff' shows. The sandbox of a 'wick run' then goes.\n"
		"Without SANDBOX, it is the one whose changes wait for the present folder.\n"
		"With paths, write only those, and no commit. What is withheld is written only if\n"
		"a path names it.\n",
	.options = OPTIONS(OPTION_JSON),
	.operands_max = SIZE_MAX,
	.run = apply,
};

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
