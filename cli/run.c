/* wick run */
#include "base/fd.h"
#include "cli/attend.h"
#include "cli/changes.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/result.h"
#include "cli/steps.h"
#include "cli/sync.h"
#include "sandbox/outcome.h"

#define RETURN_TIMEOUT_MIN_S 600

static const char help[] =
	"Usage: wick run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"Run a command in a fresh microVM. Only what it writes to a workspace outlives it.\n"
	"\n"
	"  --workspace DIR[:ro]   copy DIR to /workspace, start there, and bring the changes\n"
	"                         back; with :ro, bring nothing back\n" WORKSPACE_HELP SANDBOX_HELP
	"  --entrypoint PROGRAM   replace the image's; '' drops it\n" COMMAND_HELP;

struct run {
	const struct options *options;
	struct workspace workspace;
	struct sandbox sandbox;
	struct result_file file;
	struct steps steps;
	bool is_kept;
};

/* Only the changes are needed, so the guest is not saved. */
static int keep_for_review(struct run *run, const struct homecoming *how, struct err *e)
{
	struct record *record = &run->sandbox.record;
	const ssize_t count = stored_workspace_fetch(&run->workspace, record, how, e);

	if (count < 0 || (count && (sandbox_keep(&run->sandbox, e) < 0 ||
				    keeper_ask(record, KEEPER_STOP, -1, e) < 0)))
		return -1;
	run->is_kept = count;
	if (run->is_kept)
		json_object_set_new(run->file.more, "kept", json_true());
	sync_tell_of_review(record, count);
	return 0;
}

/* @status is that of the command's run. Even a failed one may have left work to save. */
static int bring_back(struct run *run, int status, int signal_fd, struct err *e)
{
	const uint64_t timeout_s = max_u64((uint64_t)run->options->timeout_s, RETURN_TIMEOUT_MIN_S);
	struct changes changes;
	const struct homecoming how = { signal_fd,
					run->options->timeout_s > 0 ? timeout_s * NS_PER_S : 0,
					changes_begin(&changes, run->file.more) };
	struct err cause;
	const int result = stored_workspace_path(&run->sandbox.record) ?
				   keep_for_review(run, &how, &cause) :
				   workspace_return(&run->workspace, &run->sandbox.record, &how,
						    &cause);

	changes_end(&changes, run->file.more);
	steps_note(&run->steps, "return");
	if (result == 0)
		return status;
	*e = cause;
	run->is_kept = workspace_keep_sandbox(&run->sandbox, e);
	if (run->is_kept)
		json_object_set_new(run->file.more, "kept", json_true());
	return -1;
}

static int use_sandbox(struct run *run, struct err *e)
{
	const struct options *options = run->options;
	struct command_spec given = options_command(options, 0);
	struct record *record = &run->sandbox.record;
	json_auto_t *settings = json_incref(json_object_get(record->json, "settings"));
	const bool has_workspace = run->workspace.path;
	scoped_command command = { 0 };

	json_object_set_new(run->file.more, "sandbox", json_string(record->id));
	if (has_workspace && !given.folder)
		given.folder = AGENT_WORKSPACE;
	if (command_make(&command, &given, options->text[OPTION_ENTRYPOINT], settings, e) < 0 ||
	    (has_workspace && sync_send(&run->workspace, record, command.spec.user, e) < 0))
		return -1;
	if (has_workspace)
		steps_note(&run->steps, "send");

	scoped_fd signal_fd = attend_signals(e);
	if (signal_fd < 0)
		return -1;

	const int status = attend_command(record, &command.spec, options, NULL, signal_fd,
					  &run->file.result, e);
	if (status == 0)
		steps_note(&run->steps, "command");
	return has_workspace && !run->workspace.is_read_only ?
		       bring_back(run, status, signal_fd, e) :
		       status;
}

static int run_in_new_sandbox(struct run *run, struct err *e)
{
	const struct options *options = run->options;
	json_auto_t *description = NULL;
	struct sandbox_spec spec = options_sandbox(options);
	struct err ignored; /* the lease's end removes it too */

	spec.is_brief = true;
	if (!spec.image && !spec.template && !options->operand_count &&
	    !options->text[OPTION_ENTRYPOINT])
		return fail(e, "there is no command to run; give one after '--'");
	steps_begin(&run->steps, options->text[OPTION_TIMINGS]);
	if (sync_take_options(&run->workspace, options,
			      options->text[OPTION_REVIEW] ? &description : NULL, e) < 0)
		return -1;
	spec.workspace = description;
	json_object_set(description, "of_run", json_true());
	if (sandbox_create(&run->sandbox, &spec, &run->steps.progress, e) < 0)
		return -1;
	steps_tell_ports(&run->sandbox);

	const int status = use_sandbox(run, e);
	if (!run->is_kept)
		(void)!sandbox_remove(&run->sandbox, &ignored);
	return status;
}

static void run_close(struct run *run)
{
	sandbox_close(&run->sandbox);
	workspace_close(&run->workspace);
	result_close(&run->file);
}

static int run_once(const struct options *options, struct err *e)
{
	scoped(run_close) struct run run = { options, WORKSPACE_INIT, SANDBOX_INIT,
					     RESULT_FILE_INIT };

	if (result_open(&run.file, options->text[OPTION_RESULT], e) < 0)
		return -1;
	return result_finish(&run.file, run_in_new_sandbox(&run, e), e);
}

const struct subcommand run_command = {
	.name = "run",
	.summary = "run a command in a fresh sandbox",
	.help = help,
	.options = SANDBOX_OPTIONS | COMMAND_OPTIONS | BIT(OPTION_ENTRYPOINT) | WORKSPACE_OPTIONS,
	.operands_max = SIZE_MAX,
	.takes_command = true,
	.needs_kvm = true,
	.run = run_once,
};
