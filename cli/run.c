/* wick run */
#include "base/fd.h"
#include "cli/changes.h"
#include "cli/commands.h"
#include "cli/foreground.h"
#include "cli/out_dir.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/result_file.h"
#include "cli/sync.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"
#include "sandbox/workspace/unsaved_work.h"

#define RETURN_TIMEOUT_MIN_S 600

static const char help[] =
	"Usage: wick run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"Run a command in a fresh microVM. Only what it writes to a workspace outlives it.\n"
	"While other runs fill the host, it waits.\n"
	"\n"
	"  --workspace DIR[:ro]   copy DIR to /workspace, start there, and bring the changes\n"
	"                         back; with :ro, bring nothing back\n" WORKSPACE_HELP
		SETTINGS_HELP TIMINGS_HELP
	"  --entrypoint PROGRAM   replace the image's; '' drops it\n"
	"  --out DIR              put stdout, stderr, result.json and the workspace's changed\n"
	"                         files in a new folder, and leave the workspace as it "
	"is\n" EMULATE_HELP COMMAND_HELP;

struct run {
	const struct options *options;
	struct workspace workspace;
	struct sandbox *sandbox;
	struct result_file file;
	struct out out;
	json_t *description; /* of a workspace whose changes come back; or NULL */
	struct steps steps;
	bool is_kept;
};

/* Only the changes are needed, so the guest is not saved. */
static int stop_and_keep(struct run *run, const struct sync_options *how, struct err *e)
{
	struct record *record = &run->sandbox->record;

	if (workspace_sync_disk(record, how, e) < 0)
		return -1;
	unreturned_note_synced(record);
	if (sandbox_keep(run->sandbox, e) < 0)
		return -1;
	record_set_flag(record, RECORD_FETCHED);
	if (keeper_ask(record, KEEPER_STOP, -1, e) < 0)
		return -1;
	run->is_kept = true;
	json_object_set_new(run->file.more, "kept", json_true());
	return 0;
}

static int keep_for_review(struct run *run, const struct sync_options *how, struct err *e)
{
	struct record *record = &run->sandbox->record;
	const ssize_t count = stored_workspace_fetch(&run->workspace, record, how, e);

	if (count < 0 || (count && stop_and_keep(run, how, e) < 0))
		return -1;
	sync_tell_of_review(record, count);
	return 0;
}

static int return_changes(struct run *run, const struct sync_options *how, struct err *e)
{
	struct record *record = &run->sandbox->record;

	if (run->options->text[OPTION_REVIEW])
		return keep_for_review(run, how, e);
	if (run->out.dir < 0)
		return workspace_sync(&run->workspace, record, how, e);

	scoped_fd files = out_make_files(&run->out, e);
	return files < 0 ? -1 : workspace_export(&run->workspace, record, how, files, e);
}

/* @status is that of the command's run. Even a failed one may have left work to save. */
static int bring_back(struct run *run, int status, int signal_fd, struct err *e)
{
	const uint64_t timeout_s = max_u64((uint64_t)run->options->timeout_s, RETURN_TIMEOUT_MIN_S);
	scoped_changes changes = { 0 };
	const struct sync_options how = {
		.signal_fd = signal_fd,
		.timeout_ns = run->options->timeout_s > 0 ? timeout_s * NS_PER_S : 0,
		.changes = &changes,
	};
	struct err cause;
	const int result = return_changes(run, &how, &cause);

	if (run->out.dir >= 0)
		changes_report(&changes, run->file.more);
	else
		changes_tell(&changes, run->file.more, run->workspace.path);
	steps_note(&run->steps, "return");
	if (result == 0)
		return status;
	*e = cause;
	run->is_kept = stored_workspace_keep_sandbox(run->sandbox, e);
	if (run->is_kept) {
		scoped_heap char *both = xasprintf("%s; %s", cause.text, e->text);

		json_object_set_new(run->file.more, "kept", json_true());
		json_object_set_new(run->file.more, "error", json_printable(both));
	}
	return -1;
}

/* From the mark on, the sandbox outlives us if it has changes. */
static int send_workspace(struct run *run, const char *user, struct err *e)
{
	struct record *record = &run->sandbox->record;

	if (sync_send(&run->workspace, record, user, run->file.more, e) < 0)
		return -1;
	if (!workspace_writes_back(&run->workspace))
		return 0;
	if (workspace_save(&run->workspace, record, e) < 0)
		return -1;
	record_set_flag(record, RECORD_UNRETURNED);
	return 0;
}

static int use_sandbox(struct run *run, struct err *e)
{
	const struct options *options = run->options;
	struct command_spec command = options_command(options, 0);
	const bool has_workspace = run->workspace.path;

	json_object_set_new(run->file.more, "sandbox", json_string(sandbox_id(run->sandbox)));
	command.uses_entrypoint = true;
	command.entrypoint = options->text[OPTION_ENTRYPOINT];
	if (has_workspace) {
		command.dir = command.dir ?: AGENT_WORKSPACE;
		if (send_workspace(run, command.user ?: sandbox_user(run->sandbox), e) < 0)
			return -1;
		steps_note(&run->steps, "send");
	}

	scoped_fd signal_fd = foreground_catch_signals(e);
	if (signal_fd < 0)
		return -1;

	struct exec_io io = foreground_io(options, signal_fd);
	if (run->out.dir >= 0)
		memcpy(&io.fds[STDOUT_FILENO], run->out.streams, sizeof(run->out.streams));

	const int status = foreground_run(run->sandbox, &command, &io, &run->file.result, e);
	if (status == 0)
		steps_note(&run->steps, "command");
	if (!has_workspace || run->workspace.is_read_only)
		return status;
	return bring_back(run, status, signal_fd, e);
}

static int run_in_new_sandbox(struct run *run, struct err *e)
{
	const struct options *options = run->options;
	struct sandbox_spec spec = options->spec;
	struct err ignored; /* the lease's end removes it too */

	spec.is_brief = spec.waits_for_admission = true;
	if (!spec.image && !spec.template && !options->operand_count &&
	    !options->text[OPTION_ENTRYPOINT])
		return fail(e, "there is no command to run; give one after '--'");
	steps_begin(&run->steps, options->text[OPTION_TIMINGS]);
	spec.workspace = run->description;
	spec.defaults = (struct command_defaults){ .dir = run->description ? AGENT_WORKSPACE :
									     NULL };
	upload_prepare(&run->workspace, &spec, options->spec.defaults.user);
	run->sandbox = sandbox_create(&spec, &run->steps.progress, e);
	if (!run->sandbox || sandbox_start(run->sandbox, e) < 0)
		return -1;
	steps_tell_ports(run->sandbox);

	const int status = use_sandbox(run, e);
	if (!run->is_kept)
		(void)!sandbox_remove(run->sandbox, &ignored);
	return status;
}

static void run_close(struct run *run)
{
	sandbox_close(&run->sandbox);
	workspace_close(&run->workspace);
	result_close(&run->file);
	out_close(&run->out);
	json_decref(run->description);
}

static int open_outputs(struct run *run, struct err *e)
{
	const char *const *text = run->options->text, *path = text[OPTION_OUT];

	if (!path)
		return result_open(&run->file, text[OPTION_RESULT], e);
	if (text[OPTION_RESULT] || text[OPTION_REVIEW])
		return fail(e,
			    "--out takes the result and the changes; drop --result and --review");
	if (out_check_place(path, &run->workspace, e) < 0 || out_open(&run->out, path, e) < 0)
		return -1;
	return result_open(&run->file, run->out.result_path, e);
}

/* A run that is not reviewed can do without a description, which takes only UTF-8. */
static int open_workspace(struct run *run, struct err *e)
{
	run->workspace.is_left_alone = run->options->text[OPTION_OUT];
	run->workspace.is_for_run = true;
	if (sync_take_options(&run->workspace, run->options, e) < 0)
		return -1;
	if (!workspace_writes_back(&run->workspace))
		return 0;
	run->description = sync_describe(&run->workspace, run->options, e);
	json_object_set(run->description, "of_run", json_true());
	return run->description || !run->options->text[OPTION_REVIEW] ? 0 : -1;
}

static int run_once(const struct options *options, struct err *e)
{
	scoped(run_close) struct run run = { .options = options,
					     .workspace = WORKSPACE_INIT,
					     .file = RESULT_FILE_INIT,
					     .out = OUT_INIT };

	/* A fault of the workspace is a result too. */
	const int opened = open_workspace(&run, e);

	if (open_outputs(&run, e) < 0)
		return -1;
	return result_finish(&run.file, opened < 0 ? -1 : run_in_new_sandbox(&run, e), e);
}

const struct subcommand run_command = {
	.name = "run",
	.summary = "run a command in a fresh sandbox",
	.help = help,
	.options = OPTIONS(COMMAND_OPTIONS, WORKSPACE_OPTIONS, OPTION_REVIEW, OPTION_TIMINGS,
			   OPTION_ENTRYPOINT, OPTION_OUT, OPTION_EMULATE),
	.settings = SETTINGS_ALL & ~(SETTINGS_NAME | SETTINGS_LIFETIME),
	.operands_max = SIZE_MAX,
	.takes_command = true,
	.needs_kvm = true,
	.run = run_once,
};
