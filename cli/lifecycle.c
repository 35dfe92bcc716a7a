/* The subcommands that make, list, pause, copy and remove sandboxes. */
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/progress.h"

#define PAUSES_AT_ONCE 32 /* a guest that does not answer delays its pause by a minute */

#define JSON_HELP "  --json                 print its description, and not only its id\n"
#define COPY_HELP                                                             \
	"  --name NAME            its id (default: a random one)\n" JSON_HELP \
	"  --label KEY=VALUE      added to the original's; repeatable\n"

/* @has_booted is the result of a start, with its reason in @e. */
static int report(struct sandbox *sandbox, const struct options *options, bool has_booted,
		  struct err *e)
{
	if (has_booted)
		say("sandbox '%s' has booted from its disk, without its memory and processes: %s",
		    sandbox_id(sandbox), e->text);
	if (!options->text[OPTION_JSON])
		return 0;

	json_t *json = sandbox_describe(sandbox, e);
	if (!json)
		return -1;
	json_object_set_new(json, "booted", json_boolean(has_booted));
	return print_json(json);
}

static int keep_and_report(struct sandbox *sandbox, const struct options *options, bool has_booted,
			   struct err *e)
{
	struct err why_booted = *e;

	if (sandbox_keep(sandbox, e) < 0)
		return -1;
	*e = why_booted;
	print_published_ports(sandbox);
	if (!options->text[OPTION_JSON])
		puts(sandbox_id(sandbox));
	return report(sandbox, options, has_booted, e);
}

static int create(const struct options *options, struct err *e)
{
	struct sandbox_spec spec = options->spec;
	scoped_workspace *workspace = NULL;
	scoped_changes not_sent = { 0 };
	const struct sync_options how = { .signal_fd = -1, .changes = &not_sent };
	struct reporter reporter;

	if (options_open_workspace(options, WORKSPACE_KEPT, &workspace, e) < 0)
		return -1;
	spec.workspace = workspace;
	if (workspace && !spec.defaults.dir)
		spec.defaults.dir = AGENT_WORKSPACE;
	reporter_init(&reporter, options->text[OPTION_TIMINGS]);

	scoped_sandbox *sandbox = sandbox_create(&spec, &reporter.progress, e);
	if (!sandbox || sandbox_start(sandbox, e) < 0)
		return -1;

	const int result = workspace ? workspace_upload(workspace, sandbox, &how, e) :
				       sandbox_await_ready(sandbox, e);
	print_changes(&not_sent, NULL, NULL);
	if (result < 0)
		return -1;
	return keep_and_report(sandbox, options, false, e);
}

static int change_state(const struct options *options,
			int (*change)(struct sandbox *, struct err *), struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(options->operands[0], e);

	if (!sandbox)
		return -1;

	const int has_booted = change(sandbox, e);
	if (has_booted < 0)
		return -1;
	return report(sandbox, options, has_booted, e);
}

static int pause_if_running(const char *id, struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(id, e);
	struct err ignored;

	if (!sandbox)
		return e->code == ERR_NOT_FOUND ? 0 : -1;
	if (sandbox_pause(sandbox, e) == 0)
		return 0;
	return sandbox_state(sandbox, &ignored) == SANDBOX_REMOVED ? 0 : -1;
}

/* Returns whether a child process has begun the pause. */
static bool start_pause(const char *id)
{
	const pid_t pid = fork();
	struct err e;

	if (pid > 0)
		return true;
	if (pid < 0)
		(void)fail_errno(&e, "pause sandbox '%s'", id);
	else if (pause_if_running(id, &e) == 0)
		_exit(EXIT_SUCCESS);
	say("%s", e.text);
	if (pid == 0)
		_exit(EXIT_FAILURE);
	return false;
}

/* Returns whether that pause has succeeded. */
static bool await_any_pause(void)
{
	int status;

	return TEMP_FAILURE_RETRY(wait(&status)) > 0 && status == 0;
}

/* A sandbox that cannot be paused is named on standard error, and delays none of the others. */
static int pause_all(struct err *e)
{
	json_auto_t *items = sandbox_list(NULL, e);
	size_t i, under_way = 0, failures = 0;
	json_t *item;

	if (!items)
		return -1;
	json_array_foreach(items, i, item) {
		if (strcmp(text_at(item, "state"), sandbox_state_name(SANDBOX_RUNNING)) != 0)
			continue;
		if (under_way == PAUSES_AT_ONCE) {
			failures += !await_any_pause();
			under_way--;
		}
		if (start_pause(text_at(item, "id")))
			under_way++;
		else
			failures++;
	}
	for (; under_way; under_way--)
		failures += !await_any_pause();
	if (failures)
		return fail(e, "%zu of the sandboxes could not be paused; see 'wick ls'", failures);
	return 0;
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
	if (sandbox_force_boot(sandbox, e) < 0)
		return -1;
	return sandbox_resume(sandbox, e);
}

static int resume_one(const struct options *options, struct err *e)
{
	return change_state(options, options->text[OPTION_BOOT] ? boot : sandbox_resume, e);
}

static int make_copy(const struct options *options, struct err *e)
{
	const bool is_snapshot = options->subcommand == &snapshot_command;
	const struct copy_spec spec = { .name = options->spec.name,
					.labels = options->spec.labels,
					.is_snapshot = is_snapshot };
	scoped_sandbox *source = sandbox_open(options->operands[0], e);

	if (!source)
		return -1;

	scoped_sandbox *copy = sandbox_copy(source, &spec, e);
	if (!copy)
		return -1;

	const int has_booted = is_snapshot ? 0 : sandbox_start(copy, e);
	if (has_booted < 0)
		return -1;
	return keep_and_report(copy, options, has_booted, e);
}

/* A sandbox whose description cannot be read may be removed. */
static int check_removal(const char *id, bool is_forced, struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(id, e);

	if (!sandbox)
		return e->code == ERR_CORRUPT ? 0 : -1;
	return is_forced ? 0 : workspace_check_removal(sandbox, e);
}

/* If any sandbox is refused, none is removed. */
static int remove_all(const struct options *options, struct err *e)
{
	if (!options->operand_count == !*options->spec.labels)
		return fail(e, "name the sandboxes, or else give --label; see 'wick rm --help'");

	json_auto_t *labelled = options->operand_count ? json_array() :
							 sandbox_list(options->spec.labels, e);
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
		if (sandbox_remove_by_id(*id, e) < 0 && e->code != ERR_NOT_FOUND)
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
	json_auto_t *items = sandbox_list(options->spec.labels, e);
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
		"\n" JSON_HELP
		"  --workspace DIR[:ro]   copy DIR to /workspace, for 'wick sync' to keep the two "
		"alike\n" WORKSPACE_HELP SETTINGS_HELP TIMINGS_HELP,
	.options = OPTIONS(WORKSPACE_OPTIONS, OPTION_REVIEW, OPTION_TIMINGS, OPTION_JSON),
	.settings = SETTINGS_ALL,
	.needs_kvm = true,
	.run = create,
};

const struct subcommand ls_command = {
	.name = "ls",
	.summary = "list the sandboxes and their snapshots",
	.help = "Usage: wick ls [--json] [--label KEY=VALUE]...\n"
		"List the sandboxes and snapshots, or those that have all these labels.\n",
	.options = OPTIONS(OPTION_JSON),
	.settings = SETTINGS_LABELS,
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
	.options = OPTIONS(OPTION_JSON, OPTION_ALL),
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
	.options = OPTIONS(OPTION_BOOT, OPTION_JSON),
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
	.options = OPTIONS(OPTION_JSON),
	.settings = SETTINGS_NAME | SETTINGS_LABELS,
	.operands_min = 1,
	.operands_max = 1,
	.run = make_copy,
};

const struct subcommand fork_command = {
	.name = "fork",
	.summary = "start a copy of a sandbox or snapshot",
	.help = "Usage: wick fork [OPTION]... SANDBOX|SNAPSHOT\n"
		"Start a new sandbox with the same memory, processes and disk, and print its id.\n"
		"\n" COPY_HELP,
	.options = OPTIONS(OPTION_JSON),
	.settings = SETTINGS_NAME | SETTINGS_LABELS,
	.operands_min = 1,
	.operands_max = 1,
	.needs_kvm = true,
	.run = make_copy,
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
	.options = OPTIONS(OPTION_JSON, OPTION_FORCE),
	.settings = SETTINGS_LABELS,
	.operands_max = SIZE_MAX,
	.run = remove_all,
};
