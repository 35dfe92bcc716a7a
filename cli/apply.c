/* wick apply */
#include <fcntl.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/pending_changes.h"
#include "cli/print.h"
#include "sandbox/workspace/git/command.h"
#include "sandbox/workspace/withheld.h"

#define IS_HELD 1 /* a flag of a path that is named */

struct choice {
	const struct waiting *waiting;
	const char *dir;
};

/* With the folders on the way to one. */
static bool is_chosen(void *context, const struct file *file)
{
	const struct choice *choice = context;
	const struct index *paths = &choice->waiting->paths;
	scoped_heap char *absolute = path_join(choice->dir, file->path);

	for (size_t i = 0; file->guest.type == ARCHIVE_DIR && i < index_count(paths); i++) {
		if (path_is_beneath(index_at(paths, i)->entry.path, absolute))
			return true;
	}
	return waiting_find(choice->waiting, choice->dir, file->path);
}

static int mark_if_named(void *context, const struct preview *preview, struct err *e)
{
	const struct choice *choice = context;
	scoped_heap char *absolute = path_join(choice->dir, preview->path);
	struct item *named = index_find(&choice->waiting->paths, absolute);

	if (named)
		named->flags = IS_HELD;
	return 0;
}

/* What is held is taken only by the name that it was listed under, and never with all around it. */
static bool is_named(void *context, const char *path)
{
	const struct choice *choice = context;
	const struct item *named = waiting_find(choice->waiting, choice->dir, path);
	const char *within_git = named ? git_dir_end(named->entry.path) : NULL;

	return named && (named->flags == IS_HELD || (within_git && *within_git));
}

static int take_held(const struct waiting *waiting, struct changes *changes, struct err *e)
{
	for (size_t i = 0; i < index_count(&waiting->dirs); i++) {
		struct choice choice = { .waiting = waiting,
					 .dir = index_at(&waiting->dirs, i)->entry.path };
		scoped_fd dir = open(choice.dir, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

		if (dir >= 0 && (held_show(dir, choice.dir, mark_if_named, &choice, e) < 0 ||
				 held_take(dir, choice.dir, is_named, &choice, changes, e) < 0))
			return -1;
	}
	return 0;
}

/* A review's change may be held first, and then taken. */
static void forget_if_taken(struct changes *changes, struct choice *choice)
{
	for (size_t i = changes_count(changes); i--;) {
		const struct change *change = changes_at(changes, i);

		if (change->kind == CHANGE_WITHHELD && is_named(choice, change->path))
			changes_remove(changes, i);
	}
}

static int apply_chosen(struct waiting *waiting, struct changes *changes, struct err *e)
{
	struct choice choice = { .waiting = waiting, .dir = waiting->workspace.path };
	const struct write_options options = { .changes = changes,
					       .wants = is_chosen,
					       .context = &choice };

	if (waiting->has_review &&
	    stored_workspace_apply(&waiting->workspace, &waiting->sandbox->record, &options, e) < 0)
		return -1;
	if (take_held(waiting, changes, e) < 0)
		return -1;
	if (waiting->has_review)
		forget_if_taken(changes, &choice);
	if (changes_count(changes))
		return 0;
	return fail(e,
		    "nothing waits at %s, and no sandbox has that name; what is withheld needs its "
		    "own name, as in 'wick diff --stat'",
		    index_at(&waiting->paths, 0)->entry.path);
}

/* One that has been resumed may have done more. */
static int remove_run(struct sandbox *sandbox, struct err *e)
{
	struct err refusal;

	if (record_has_flag(&sandbox->record, RECORD_FETCHED) ||
	    stored_workspace_check_returned(&sandbox->record, &refusal) == 0)
		return sandbox_remove(sandbox, e);
	say("sandbox '%s' stays, since it may have newer changes", sandbox->record.id);
	return 0;
}

static int apply_all(struct waiting *waiting, struct changes *changes, struct err *e)
{
	if (!waiting->has_review)
		return waiting_fail_for_none(waiting, e);

	struct record *record = &waiting->sandbox->record;
	if (stored_workspace_apply(&waiting->workspace, record,
				   &(struct write_options){ .changes = changes }, e) < 0)
		return -1;
	fd_drop(&waiting->workspace.lock); /* which remove_run() may take again */
	if (flag_at(json_object_get(record->json, "workspace"), "of_run", false))
		return remove_run(waiting->sandbox, e);
	return 0;
}

static int apply(const struct options *options, struct err *e)
{
	scoped_waiting waiting = WAITING_INIT;
	scoped_changes changes = { 0 };
	json_auto_t *report = json_object();

	if (waiting_open(&waiting, options, e) < 0)
		return -1;

	const int result = (waiting.has_paths ? apply_chosen : apply_all)(&waiting, &changes, e);
	return sync_conclude(result, &changes, report, waiting.workspace.path, options);
}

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
