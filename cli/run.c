/* wick run */
#include <fcntl.h>

#include "base/dir.h"
#include "base/fd.h"
#include "cli/commands.h"
#include "cli/foreground.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/result_file.h"
#include "proto/archive/index.h"

#define SYNC_TIMEOUT_MIN_S 600
#define OUT_FILES "files"

static const char help[] =
	"Usage: wick run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"Run a command in a fresh microVM. Only what it writes to a workspace or a mount\n"
	"outlives it. While other runs fill the host, it waits.\n"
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
	struct workspace *workspace; /* or NULL */
	struct sandbox *sandbox;
	struct result_file file;
	struct reporter reporter;
	bool is_kept;

	/* For --out. */
	int out_dir, out_streams[2];
	char *out_result_path;
};

static void run_close(struct run *run)
{
	sandbox_close(&run->sandbox);
	workspace_close(&run->workspace);
	result_close(&run->file);
	fd_drop(&run->out_dir);
	fd_drop(&run->out_streams[0]);
	fd_drop(&run->out_streams[1]);
	free(run->out_result_path);
}

static int export_changes(struct run *run, const struct sync_options *how, struct err *e)
{
	scoped_fd files = -1;

	if (mkdirat(run->out_dir, OUT_FILES, 0777) == 0)
		files = openat(run->out_dir, OUT_FILES,
			       O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (files < 0)
		return fail_errno(e, "create '" OUT_FILES "' in --out");
	return workspace_export(run->workspace, run->sandbox, how, files, e);
}

static int fetch_changes(struct run *run, const struct sync_options *how, struct err *e)
{
	if (run->out_dir >= 0)
		return export_changes(run, how, e);
	if (!workspace_needs_review(run->workspace))
		return workspace_sync(run->workspace, run->sandbox, how, e);

	const ssize_t count = workspace_fetch_for_review(run->workspace, run->sandbox, how, e);
	if (count < 0)
		return -1;
	run->is_kept = count;
	print_review_count(run->sandbox, count);
	return 0;
}

/* It sets @e only on failure, so that an error of the command's survives. */
static int save_changes(struct run *run, int signal_fd, struct err *e)
{
	const uint64_t timeout_s = max_u64((uint64_t)run->options->timeout_s, SYNC_TIMEOUT_MIN_S);
	scoped_changes changes = { 0 };
	const struct sync_options how = {
		.signal_fd = signal_fd,
		.timeout_ns = run->options->timeout_s > 0 ? timeout_s * NS_PER_S : 0,
		.changes = &changes,
	};
	struct err cause;
	const int result = fetch_changes(run, &how, &cause);

	if (run->out_dir >= 0)
		changes_report(&changes, run->file.extra);
	else
		print_changes(&changes, run->file.extra, workspace_path(run->workspace));
	reporter_step_done(&run->reporter, "return");
	if (result < 0) {
		*e = cause;
		run->is_kept = workspace_rescue(run->sandbox, e);
	}
	if (run->is_kept)
		json_object_set(run->file.extra, "kept", json_true());
	if (run->is_kept && result < 0) {
		scoped_heap char *both = xasprintf("%s; %s", cause.text, e->text);

		say("%s", cause.text);
		json_object_set_new(run->file.extra, "error", json_printable(both));
	}
	return result;
}

static int upload(struct run *run, struct err *e)
{
	scoped_changes not_sent = { 0 };
	const struct sync_options how = { .signal_fd = -1, .changes = &not_sent };
	const int result = workspace_upload(run->workspace, run->sandbox, &how, e);

	if (changes_count(&not_sent))
		print_changes(&not_sent, run->file.extra, NULL);
	return result;
}

static int use_sandbox(struct run *run, struct err *e)
{
	struct command_spec command = options_command(run->options, 0);
	struct exec_io io;

	json_object_set_new(run->file.extra, "sandbox", json_string(sandbox_id(run->sandbox)));
	command.uses_entrypoint = true;
	command.entrypoint = run->options->text[OPTION_ENTRYPOINT];
	if (run->workspace) {
		command.dir = command.dir ?: AGENT_WORKSPACE;
		if (upload(run, e) < 0)
			return -1;
		reporter_step_done(&run->reporter, "send");
	}

	scoped_fd signal_fd = foreground_open(run->options, &io, e);
	if (signal_fd < 0)
		return -1;
	if (run->out_dir >= 0)
		memcpy(&io.fds[STDOUT_FILENO], run->out_streams, sizeof(run->out_streams));

	const int status = foreground_run(run->sandbox, &command, &io, &run->file.result, e);
	if (status == 0)
		reporter_step_done(&run->reporter, "command");
	/* Even a command that Wick has failed to run to its end may have left work to save. */
	if (run->workspace && !workspace_is_read_only(run->workspace) &&
	    save_changes(run, signal_fd, e) < 0)
		return -1;
	return status;
}

static int run_in_new_sandbox(struct run *run, struct err *e)
{
	const struct options *options = run->options;
	struct sandbox_spec spec = options->spec;
	struct err ignored; /* the lease's end removes the sandbox too */

	if (!spec.image && !spec.template && !options->operand_count &&
	    !options->text[OPTION_ENTRYPOINT])
		return fail(e, "there is no command to run; give one after '--'");
	spec.is_brief = spec.waits_for_admission = true;
	spec.workspace = run->workspace;
	spec.defaults = (struct command_defaults){ 0 }; /* they are for the one command */
	if (workspace_writes_back(run->workspace))
		spec.defaults.dir = AGENT_WORKSPACE;
	reporter_init(&run->reporter, options->text[OPTION_TIMINGS]);
	run->sandbox = sandbox_create(&spec, &run->reporter.progress, e);
	if (!run->sandbox || sandbox_start(run->sandbox, e) < 0)
		return -1;
	print_published_ports(run->sandbox);

	const int status = use_sandbox(run, e);
	if (!run->is_kept)
		(void)!sandbox_remove(run->sandbox, &ignored);
	return status;
}

static int check_out_dir(const char *path, const struct workspace *workspace, struct err *e)
{
	scoped_heap char *real = path_real(path, true);

	if (!workspace || !path_is_beneath(real, workspace_path(workspace)))
		return 0;

	const char *within = real + strlen(workspace_path(workspace)) + 1;
	if (workspace_excludes(workspace, within))
		return 0;
	return fail(e,
		    "--out '%s' lies in the workspace, so trials would see each other's results; "
		    "move it, or add --exclude '/%.*s'",
		    path, (int)strcspn(within, "/"), within);
}

static int open_out_dir(struct run *run, const char *path, struct err *e)
{
	static const char *const names[] = { "stdout", "stderr" };
	scoped_heap char *copy = xstrdup(path);

	if (make_dirs(copy, 0777) == 0)
		run->out_dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (run->out_dir < 0)
		return fail_errno(e, "create --out '%s'", path);

	scoped_listing *listing = listing_open(run->out_dir, ".");
	if (listing_next(listing))
		return fail(e, "--out '%s' is not empty; name a new folder", path);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		run->out_streams[i] = openat(run->out_dir, names[i],
					     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
		if (run->out_streams[i] < 0)
			return fail_errno(e, "create %s/%s", path, names[i]);
	}
	run->out_result_path = xasprintf("%s/result.json", path);
	return result_open(&run->file, run->out_result_path, e);
}

static int open_outputs(struct run *run, struct err *e)
{
	const char *const *text = run->options->text;

	if (!text[OPTION_OUT])
		return result_open(&run->file, text[OPTION_RESULT], e);
	if (text[OPTION_RESULT] || text[OPTION_REVIEW])
		return fail(e,
			    "--out takes the result and the changes; drop --result and --review");
	if (check_out_dir(text[OPTION_OUT], run->workspace, e) < 0)
		return -1;
	return open_out_dir(run, text[OPTION_OUT], e);
}

static int run_once(const struct options *options, struct err *e)
{
	scoped(run_close) struct run run = { .options = options,
					     .file = RESULT_FILE_INIT,
					     .out_dir = -1,
					     .out_streams = { -1, -1 } };
	/* A workspace that cannot be opened is a result too, so the outputs are opened anyway. */
	int status = options_open_workspace(options, WORKSPACE_RUN, &run.workspace, e);

	if (open_outputs(&run, e) < 0)
		return -1;
	if (status == 0)
		status = run_in_new_sandbox(&run, e);
	return result_finish(&run.file, status, e);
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
