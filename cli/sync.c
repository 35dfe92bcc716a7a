/* wick sync */
#include "cli/sync.h"

#include "cli/changes.h"
#include "cli/commands.h"
#include "cli/print.h"

int sync_take_options(struct workspace *workspace, const struct options *options, struct err *e)
{
	const char *const *text = options->text;

	if (text[OPTION_WORKSPACE])
		return workspace_open(workspace, text[OPTION_WORKSPACE],
				      options->lists[OPTION_EXCLUDE],
				      options->lists[OPTION_INCLUDE], e);
	if (text[OPTION_EXCLUDE] || text[OPTION_INCLUDE] || text[OPTION_REVIEW])
		return fail(e, "--exclude, --include and --review are for a workspace; give "
			       "--workspace too");
	return 0;
}

json_t *sync_describe(const struct workspace *workspace, const struct options *options,
		      struct err *e)
{
	json_t *description = workspace_describe(workspace, e);

	json_object_set(description, "review", json_boolean(options->text[OPTION_REVIEW]));
	return description;
}

int sync_send(struct workspace *workspace, struct record *record, const char *user, json_t *report,
	      struct err *e)
{
	scoped_changes not_sent = { 0 };

	if (upload_send(workspace, record, user, &not_sent, e) < 0)
		return -1;
	if (changes_count(&not_sent))
		changes_tell(&not_sent, report, workspace->path);
	return 0;
}

void sync_tell_of_review(const struct record *record, size_t count)
{
	if (count)
		say("%zu change%s for review; see 'wick diff %s', and then 'wick apply %s'", count,
		    count == 1 ? " waits" : "s wait", record->id, record->id);
	else
		say("nothing has changed");
}

json_t *sync_list_sandboxes(json_t *all, const char *dir)
{
	json_t *ids = json_array(), *item;
	size_t i;

	json_array_foreach(all, i, item) {
		if (strcmp(text_at(json_object_get(item, "workspace"), "path"), dir) == 0 &&
		    strcmp(text_at(item, "state"), "snapshot") != 0)
			json_array_append(ids, json_object_get(item, "id"));
	}
	return ids;
}

int sync_find_sandbox(struct sandbox **sandbox, json_t *all, const char *dir, bool awaits_review,
		      struct err *e)
{
	json_auto_t *ids = sync_list_sandboxes(all, dir);

	for (size_t i = 0; i < json_array_size(ids); i++) {
		scoped_sandbox *candidate = sandbox_open(text_in(ids, i), e);

		if (!candidate ||
		    (awaits_review && !stored_workspace_awaits_review(&candidate->record)))
			continue;
		if (*sandbox)
			return fail(e, "both '%s' and '%s' have this folder; name one",
				    sandbox_id(*sandbox), sandbox_id(candidate));
		*sandbox = candidate;
		candidate = NULL;
	}
	return *sandbox != NULL;
}

int sync_conclude(int result, const struct changes *changes, json_t *report, const char *dir,
		  const struct options *options)
{
	changes_tell(changes, report, dir);
	if (result < 0)
		return -1;
	return options->text[OPTION_JSON] ? print_json(json_incref(report)) : 0;
}

static int open_sandbox(struct sandbox **sandbox, const char *id, struct err *e)
{
	if (id) {
		*sandbox = sandbox_open(id, e);
		return *sandbox ? 0 : -1;
	}

	json_auto_t *all = sandbox_list(NULL, e);
	if (!all)
		return -1;

	scoped_heap char *here = realpath(".", NULL);
	const int is_found = sync_find_sandbox(sandbox, all, here ?: "?", false, e);
	if (!is_found)
		return fail(e, "no sandbox has this folder as its workspace; name one");
	return is_found < 0 ? -1 : 0;
}

static int sync_one(const struct options *options, struct err *e)
{
	scoped_sandbox *sandbox = NULL;
	scoped_workspace workspace = WORKSPACE_INIT;
	scoped_changes changes = { 0 };
	json_auto_t *report = json_object();
	const struct sync_options how = { .signal_fd = -1, .changes = &changes, .lets_run = true };

	if (open_sandbox(&sandbox, options->operands[0], e) < 0)
		return -1;

	struct record *record = &sandbox->record;
	if (stored_workspace_open(&workspace, record, e) < 0)
		return -1;
	if (!options->text[OPTION_REVIEW] &&
	    !flag_at(json_object_get(record->json, "workspace"), "review", false))
		return sync_conclude(stored_workspace_sync(&workspace, record, &how, e), &changes,
				     report, workspace.path, options);

	const ssize_t count = stored_workspace_fetch(&workspace, record, &how, e);
	json_object_set_new(report, "waiting", json_integer(count));

	const int status = sync_conclude(count < 0 ? -1 : 0, &changes, report, workspace.path,
					 options);
	if (count >= 0)
		sync_tell_of_review(record, count);
	return status;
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
	.run = sync_one,
};
