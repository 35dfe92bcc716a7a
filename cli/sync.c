/* wick sync, apply and undo */
#include "cli/sync.h"

#include "base/fd.h"
#include "cli/changes.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "sandbox/inventory.h"
#include "sandbox/visit.h"

#define WHICH_HELP "Without SANDBOX, it is the one whose workspace is the present folder.\n"

static bool has_folder(json_t *item, const char *path)
{
	return strcmp(text_at(json_object_get(item, "workspace"), "path"), path) == 0 &&
	       strcmp(text_at(item, "state"), "snapshot") != 0;
}

static int find_here(struct sandbox *sandbox, bool awaits_review, struct err *e)
{
	scoped_heap char *here = realpath(".", NULL);
	json_auto_t *all = inventory_list_sandboxes(e);

	for (size_t i = 0; i < json_array_size(all); i++) {
		json_t *item = json_array_get(all, i);
		scoped_sandbox candidate = SANDBOX_INIT;

		if (!has_folder(item, here ?: "?") ||
		    sandbox_open(&candidate, text_at(item, "id"), e) < 0 ||
		    (awaits_review && !stored_workspace_awaits_review(&candidate.record)))
			continue;
		if (sandbox->record.json)
			return fail(e, "both '%s' and '%s' have this folder; name one",
				    sandbox->record.id, candidate.record.id);
		*sandbox = candidate;
		candidate = (struct sandbox)SANDBOX_INIT;
	}
	if (all && !sandbox->record.json)
		return fail(e, "no sandbox has %s this folder; name one",
			    awaits_review ? "changes that wait for" : "as its workspace");
	return all ? 0 : -1;
}

int sync_open(struct sandbox *sandbox, struct workspace *workspace, const char *id,
	      bool awaits_review, struct err *e)
{
	if ((id ? sandbox_open(sandbox, id, e) : find_here(sandbox, awaits_review, e)) < 0)
		return -1;
	return stored_workspace_open(workspace, &sandbox->record, e);
}

int sync_take_options(struct workspace *workspace, const struct options *options,
		      json_t **description, struct err *e)
{
	const char *text = options->text[OPTION_WORKSPACE];

	if (!text && (options->text[OPTION_EXCLUDE] || options->text[OPTION_REVIEW]))
		return fail(e, "--exclude and --review are for a workspace; give --workspace too");
	if (text && workspace_open(workspace, text, options->lists[OPTION_EXCLUDE], e) < 0)
		return -1;
	if (!text || workspace->is_read_only || !description)
		return 0;
	*description = workspace_describe(workspace, e);
	return json_object_set_new(*description, "review",
				   json_boolean(options->text[OPTION_REVIEW]));
}

int sync_send(struct workspace *workspace, struct record *record, const char *user, struct err *e)
{
	enum { WARNINGS_MAX = 10 };

	if (sending_send(workspace, record, user, e) < 0)
		return -1;
	for (size_t i = 0, told = 0; i < index_count(&workspace->sent) && told < WARNINGS_MAX;
	     i++) {
		const char *path = index_at(&workspace->sent, i)->entry.path;

		if (!usually_holds_credentials(path))
			continue;
		say("the sandbox can read %s, which may hold credentials; see --exclude and "
		    "--secret",
		    path);
		told++;
	}
	return stored_workspace_path(record) ? stored_workspace_attach(workspace, record, e) : 0;
}

int sync_guests_disk(struct record *record, const struct homecoming *how, struct err *e)
{
	const struct chore sync = { (char *[]){ CHORE_SYNC, NULL }, .input = -1, .output = -1,
				    .signal_fd = how->signal_fd, .timeout_ns = how->timeout_ns };

	return visit_chore(record, &sync, e);
}

void sync_tell_of_review(const struct record *record, size_t count)
{
	if (count)
		say("%zu change%s for review; see 'wick diff %s', and then 'wick apply %s'", count,
		    count == 1 ? " waits" : "s wait", record->id, record->id);
	else
		say("nothing has changed");
}

static int conclude(int result, const struct changes *changes, json_t *report,
		    const struct options *options)
{
	changes_end(changes, report);
	return result < 0 ? -1 : options->text[OPTION_JSON] ? print_json(json_incref(report)) : 0;
}

static int sync_one(const struct options *options, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;
	scoped_workspace workspace = WORKSPACE_INIT;
	json_auto_t *report = json_object();
	struct changes changes;
	const struct homecoming how = { -1, .listener = changes_begin(&changes, report),
					.lets_run = true };

	if (sync_open(&sandbox, &workspace, options->operands[0], false, e) < 0)
		return -1;
	if (!options->text[OPTION_REVIEW] &&
	    !flag_at(json_object_get(sandbox.record.json, "workspace"), "review", false))
		return conclude(stored_workspace_sync(&workspace, &sandbox.record, &how, e),
				&changes, report, options);

	const ssize_t count = stored_workspace_fetch(&workspace, &sandbox.record, &how, e);
	if (count >= 0)
		sync_tell_of_review(&sandbox.record, count);
	json_object_set_new(report, "waiting", json_integer(count));
	return conclude(count < 0 ? -1 : 0, &changes, report, options);
}

/* One that has been resumed may have done more. */
static int remove_run(struct sandbox *sandbox, struct err *e)
{
	struct err refusal;

	if (record_has(&sandbox->record, RECORD_FETCHED) ||
	    stored_workspace_check_returned(&sandbox->record, &refusal) == 0)
		return sandbox_remove(sandbox, e);
	say("sandbox '%s' stays, since it may have newer changes", sandbox->record.id);
	return 0;
}

static int apply(const struct options *options, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;
	scoped_workspace workspace = WORKSPACE_INIT;
	json_auto_t *report = json_object();
	struct changes changes;
	const struct change_listener listener = changes_begin(&changes, report);
	int result = sync_open(&sandbox, &workspace, options->operands[0], true, e) ?:
			     stored_workspace_apply(&workspace, &sandbox.record, listener, e);

	fd_drop(&workspace.turn); /* which remove_run() may take again */
	if (result == 0 &&
	    flag_at(json_object_get(sandbox.record.json, "workspace"), "of_run", false))
		result = remove_run(&sandbox, e);
	return conclude(result, &changes, report, options);
}

static void tell_sandboxes_of_undo(const char *path)
{
	struct err ignored;
	json_auto_t *all = inventory_list_sandboxes(&ignored);

	for (size_t i = 0; i < json_array_size(all); i++) {
		scoped_sandbox sandbox = SANDBOX_INIT;

		if (has_folder(json_array_get(all, i), path) &&
		    sandbox_open(&sandbox, text_at(json_array_get(all, i), "id"), &ignored) == 0)
			stored_workspace_note_undo(&sandbox.record);
	}
}

static int undo(const struct options *options, struct err *e)
{
	scoped_workspace workspace = WORKSPACE_INIT;
	json_auto_t *report = json_object();
	struct changes changes;
	const struct change_listener listener = changes_begin(&changes, report);

	changes.other_version = "the earlier";
	if (workspace_open(&workspace, options->operands[0] ?: ".", NULL, e) < 0)
		return -1;

	const int result = workspace_undo(&workspace, listener, e);
	if (json_array_size(changes.list))
		tell_sandboxes_of_undo(workspace.path);
	return conclude(result, &changes, report, options);
}

const struct subcommand sync_command = {
	.name = "sync",
	.summary = "bring a workspace's changes back",
	.help = "Usage: wick sync [--review] [--json] [SANDBOX]\n"
		"Bring back what has changed in a sandbox's /workspace. Its commands run "
		"on.\n" WHICH_HELP "\n"
		"  --review  only fetch the changes, for 'wick diff' and 'wick apply'\n",
	.options = BIT(OPTION_REVIEW) | BIT(OPTION_JSON),
	.operands_max = 1,
	.run = sync_one,
};

const struct subcommand apply_command = {
	.name = "apply",
	.summary = "write the changes that wait for review",
	.help = "Usage: wick apply [--json] [SANDBOX]\n"
		"Write exactly the changes that 'wick diff' shows. The sandbox of a 'wick run' "
		"then goes.\n" WHICH_HELP,
	.options = BIT(OPTION_JSON),
	.operands_max = 1,
	.run = apply,
};

const struct subcommand undo_command = {
	.name = "undo",
	.summary = "reverse the last write-back to a folder",
	.help = "Usage: wick undo [--json] [FOLDER]\n"
		"Reverse the last write-back to a workspace, by default the present folder. What "
		"you have\n"
		"changed since stays. A second 'wick undo' reverses the first.\n",
	.options = BIT(OPTION_JSON),
	.operands_max = 1,
	.run = undo,
};
