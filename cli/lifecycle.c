/* The subcommands that make, list, pause, copy and remove sandboxes. */
#include <stdio.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/pause_all.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/sync.h"
#include "sandbox/exec/session.h"
#include "sandbox/store/inventory.h"
#include "sandbox/store/labels.h"
#include "sandbox/store/lifetime.h"

#define COPY_OPTIONS (TAKES(OPTION_NAME) | TAKES(OPTION_LABEL) | TAKES(OPTION_JSON))
#define NAME_HELP                                                   \
	"  --name NAME            its id (default: a random one)\n" \
	"  --json                 print its description, and not only its id\n"
#define COPY_HELP NAME_HELP "  --label KEY=VALUE      added to the original's; repeatable\n"

static int report(struct sandbox *sandbox, const struct options *options, bool prints_id,
		  struct err *e)
{
	const char *why_booted = sandbox->note.text;

	if (*why_booted)
		say("sandbox '%s' has booted from its disk, without its memory and processes: %s",
		    sandbox->record.id, why_booted);
	if (!options->text[OPTION_JSON])
		return prints_id && puts(sandbox->record.id) < 0;

	const int state = keeper_find_state(&sandbox->record, e);
	if (state < 0)
		return -1;

	json_t *json = inventory_describe(&sandbox->record, state);
	json_object_set_new(json, "booted", json_boolean(*why_booted));
	return print_json(json);
}

static int send_workspace(struct workspace *workspace, struct record *record, struct err *e)
{
	json_auto_t *settings = json_incref(json_object_get(record->json, "settings"));

	if (sync_send(workspace, record, text_or_null_at(settings, "user"), NULL, e) < 0 ||
	    workspace_sync_disk(record, &(struct sync_options){ .signal_fd = -1 }, e) < 0)
		return -1;
	return workspace->is_read_only ? 0 : workspace_save(workspace, record, e);
}

static int create(const struct options *options, struct err *e)
{
	struct sandbox_spec spec = options_sandbox(options);
	scoped_workspace workspace = WORKSPACE_INIT;
	scoped_sandbox sandbox = SANDBOX_INIT;
	json_auto_t *description = NULL;
	struct steps steps;

	if (sync_take_options(&workspace, options, e) < 0)
		return -1;
	if (workspace_writes_back(&workspace)) {
		description = sync_describe(&workspace, options, e);
		if (!description)
			return -1;
	}
	spec.workspace = description;
	spec.defaults = options_command(options, 0);
	if (workspace.path && !spec.defaults.dir)
		spec.defaults.dir = AGENT_WORKSPACE;
	steps_begin(&steps, options->text[OPTION_TIMINGS]);
	upload_prepare(&workspace, &spec, spec.defaults.user);
	if (sandbox_create(&sandbox, &spec, &steps.progress, e) < 0 ||
	    (workspace.path ? send_workspace(&workspace, &sandbox.record, e) :
			      visit_greet(&sandbox.record, e)) < 0 ||
	    sandbox_keep(&sandbox, e) < 0)
		return -1;
	steps_tell_ports(&sandbox);
	return report(&sandbox, options, true, e);
}

static int change_state(const struct options *options,
			int (*change)(struct sandbox *, struct err *), struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;

	if (sandbox_open(&sandbox, options->operands[0], e) < 0 || change(&sandbox, e) < 0)
		return -1;
	return report(&sandbox, options, false, e);
}

static int pause_chosen(const struct options *options, struct err *e)
{
	if (!options->operand_count == !options->text[OPTION_ALL])
		return fail(e, "name a sandbox, or else give --all; see 'wick pause --help'");
	if (options->operand_count)
		return change_state(options, sandbox_pause, e);
	if (options->text[OPTION_JSON])
		return fail(e, "--json describes one sandbox; run 'wick ls --json' afterwards");
	return pause_all(e);
}

static int boot(struct sandbox *sandbox, struct err *e)
{
	return sandbox_force_boot(sandbox, e) ?: sandbox_resume(sandbox, e);
}

static int resume_one(const struct options *options, struct err *e)
{
	return change_state(options, options->text[OPTION_BOOT] ? boot : sandbox_resume, e);
}

static int make_copy(const struct options *options, bool is_snapshot, struct err *e)
{
	const struct copy_spec spec = { .name = options->text[OPTION_NAME],
					.labels = options->lists[OPTION_LABEL],
					.is_snapshot = is_snapshot };
	scoped_sandbox source = SANDBOX_INIT;
	scoped_sandbox copy = SANDBOX_INIT;

	if (sandbox_open(&source, options->operands[0], e) < 0 ||
	    sandbox_copy(&copy, &source, &spec, e) < 0 || sandbox_keep(&copy, e) < 0)
		return -1;
	return report(&copy, options, true, e);
}

static int snapshot_one(const struct options *options, struct err *e)
{
	return make_copy(options, true, e);
}

static int fork_one(const struct options *options, struct err *e)
{
	return make_copy(options, false, e);
}

static json_t *list_labelled(const struct options *options, struct err *e)
{
	json_auto_t *wanted = labels_make(NULL, options->lists[OPTION_LABEL], e);
	json_auto_t *all = wanted ? inventory_list_sandboxes(e) : NULL;
	json_t *items = all ? json_array() : NULL, *item;
	size_t i;

	json_array_foreach(all, i, item) {
		if (labels_include(json_object_get(item, "labels"), wanted))
			json_array_append(items, item);
	}
	return items;
}

/* One whose description cannot be read may go. */
static int check_removal(const char *id, bool is_forced, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;

	if (sandbox_open(&sandbox, id, e) < 0)
		return sandbox.record.dir < 0 ? -1 : 0;
	return is_forced ? 0 : stored_workspace_check_returned(&sandbox.record, e);
}

/* One that is refused removes nothing. */
static int remove_all(const struct options *options, struct err *e)
{
	if (!options->operand_count == !options->text[OPTION_LABEL])
		return fail(e, "name the sandboxes, or else give --label; see 'wick rm --help'");

	json_auto_t *labelled = options->operand_count ? json_array() : list_labelled(options, e);
	json_auto_t *removed = json_array();
	const size_t count = options->operand_count + json_array_size(labelled);
	scoped_heap const char **ids = xzalloc((count + 1) * sizeof(*ids));

	if (!labelled)
		return -1;
	for (size_t i = 0; i < count; i++) {
		ids[i] = options->operand_count ? options->operands[i] :
						  text_at(json_array_get(labelled, i), "id");
		if (check_removal(ids[i], options->text[OPTION_FORCE], e) < 0)
			return -1;
	}
	for (const char **id = ids; *id; id++) {
		if (sandbox_remove_by_id(*id, e) < 0 && e->errnum != ENOENT)
			return -1;
		json_array_append_new(removed, json_pack("{ss ss}", "id", *id, "state",
							 sandbox_state_name(SANDBOX_REMOVED)));
	}
	return options->text[OPTION_JSON] ? print_json(json_incref(removed)) : 0;
}

static void print_row(json_t *item, int id_width)
{
	void *from = json_object_iter(json_object_get(item, "from"));
	scoped_heap char *date = date_at(item, "created");
	scoped_buffer row = { 0 };

	buffer_printf(&row, "%-*s  ", id_width, text_or_null_at(item, "id"));
	if (text_or_null_at(item, "error"))
		buffer_printf(&row, "%s", text_or_null_at(item, "error"));
	else
		buffer_printf(&row, "%-8s  %s  %4lld  %6lld  %7lld  %s %s",
			      text_or_null_at(item, "state"), date, number_at(item, "cpus"),
			      number_at(item, "memory_mib"), number_at(item, "disk_mib"),
			      json_object_iter_key(from) ?: "",
			      json_string_value(json_object_iter_value(from)) ?: "(built-in)");
	if (json_is_true(json_object_get(item, "waits_for_space")))
		buffer_printf(&row, "  (waits for disk space)");
	print_line(&row);
}

static int list(const struct options *options, struct err *e)
{
	json_auto_t *items = list_labelled(options, e);
	size_t i, width = strlen("ID");
	json_t *item;

	if (!items)
		return -1;
	json_array_foreach(items, i, item)
		width = max_u64(width, strlen(text_at(item, "id")));
	if (options->text[OPTION_JSON])
		return print_json(json_incref(items));
	printf("%-*s  STATE     CREATED           CPUS  MEMORY     DISK  FROM\n", (int)width, "ID");
	json_array_foreach(items, i, item)
		print_row(item, (int)width);
	return 0;
}

const struct subcommand create_command = {
	.name = "create",
	.summary = "start a sandbox that lasts until it is removed",
	.help = "Usage: wick create [OPTION]...\n"
		"Start a sandbox, and print its id. The settings are the defaults of its "
		"commands.\n"
		"\n" NAME_HELP "  --lifetime S           remove it once it has run this long "
		"without a pause;\n"
		"                         one with changes for its workspace is paused instead\n"
		"  --workspace DIR[:ro]   copy DIR to /workspace, for 'wick sync' to keep the two "
		"alike\n" WORKSPACE_HELP SANDBOX_HELP SETTING_HELP,
	.options = SANDBOX_OPTIONS | SETTING_OPTIONS | COPY_OPTIONS | TAKES(OPTION_LIFETIME) |
		   WORKSPACE_OPTIONS,
	.needs_kvm = true,
	.run = create,
};

const struct subcommand ls_command = {
	.name = "ls",
	.summary = "list the sandboxes and their snapshots",
	.help = "Usage: wick ls [--json] [--label KEY=VALUE]...\n"
		"List the sandboxes and snapshots, or those that have all these labels.\n",
	.options = TAKES(OPTION_JSON) | TAKES(OPTION_LABEL),
	.run = list,
};

const struct subcommand pause_command = {
	.name = "pause",
	.summary = "save a sandbox to disk, and end its processes on the host",
	.help = "Usage: wick pause [--json] SANDBOX\n"
		"       wick pause --all\n"
		"Save a sandbox's memory and disk. It then has no process, and survives a "
		"reboot.\n"
		"\n"
		"  -a, --all  every sandbox that runs\n",
	.options = TAKES(OPTION_JSON) | TAKES(OPTION_ALL),
	.operands_max = 1,
	.run = pause_chosen,
};

const struct subcommand resume_command = {
	.name = "resume",
	.summary = "let a paused sandbox run on",
	.help = "Usage: wick resume [--boot] [--json] SANDBOX\n"
		"Restore a sandbox. If its memory cannot be restored, boot its disk, and say so.\n"
		"\n"
		"  --boot  give up its memory, and whatever it had not written to its disk\n",
	.options = TAKES(OPTION_BOOT) | TAKES(OPTION_JSON),
	.operands_min = 1,
	.operands_max = 1,
	.needs_kvm = true,
	.run = resume_one,
};

const struct subcommand snapshot_command = {
	.name = "snapshot",
	.summary = "keep a sandbox's present state, to fork from later",
	.help = "Usage: wick snapshot [OPTION]... SANDBOX\n"
		"Keep a copy of a sandbox's memory and disk that never changes, and print its id.\n"
		"\n" COPY_HELP,
	.options = COPY_OPTIONS,
	.operands_min = 1,
	.operands_max = 1,
	.run = snapshot_one,
};

const struct subcommand fork_command = {
	.name = "fork",
	.summary = "start a copy of a sandbox or snapshot",
	.help = "Usage: wick fork [OPTION]... SANDBOX|SNAPSHOT\n"
		"Start a new sandbox with the same memory, processes and disk, and print its id.\n"
		"\n" COPY_HELP,
	.options = COPY_OPTIONS,
	.operands_min = 1,
	.operands_max = 1,
	.needs_kvm = true,
	.run = fork_one,
};

const struct subcommand rm_command = {
	.name = "rm",
	.summary = "remove sandboxes and snapshots",
	.help = "Usage: wick rm [--force] [--json] SANDBOX|SNAPSHOT...\n"
		"       wick rm [--force] [--json] --label KEY=VALUE...\n"
		"End and remove them, or those that have all these labels. Their forks go on "
		"working.\n"
		"\n"
		"  --force  also one whose workspace has changes that have not come back\n",
	.options = TAKES(OPTION_JSON) | TAKES(OPTION_FORCE) | TAKES(OPTION_LABEL),
	.operands_max = SIZE_MAX,
	.run = remove_all,
};
