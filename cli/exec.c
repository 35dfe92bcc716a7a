/* wick exec */
#include <string.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/foreground.h"
#include "cli/jobs.h"
#include "cli/result_file.h"

static int exec_in_sandbox(const struct options *options, struct exec_result *result, struct err *e)
{
	const bool has_dashes = strcmp(options->operands[1], "--") == 0;
	struct command_spec command = options_command(options, 1 + has_dashes);

	command.labels = options->spec.labels;
	if (!has_dashes && options->operands[1][0] == '-')
		return fail(e,
			    "'%s' stands where the command should; put options before the sandbox",
			    options->operands[1]);

	scoped_sandbox *sandbox = sandbox_open(options->operands[0], e);
	if (!sandbox)
		return -1;
	if (options->text[OPTION_DETACH])
		return jobs_start(sandbox, &command, options, e);

	struct exec_io io;
	scoped_fd signal_fd = foreground_open(options, &io, e);
	if (signal_fd < 0)
		return -1;
	return foreground_run(sandbox, &command, &io, result, e);
}

static int exec(const struct options *options, struct err *e)
{
	scoped_result_file file = RESULT_FILE_INIT;

	if (result_open(&file, options->text[OPTION_RESULT], e) < 0)
		return -1;
	json_object_set_new(file.extra, "sandbox", json_string(options->operands[0]));
	return result_finish(&file, exec_in_sandbox(options, &file.result, e), e);
}

const struct subcommand exec_subcommand = {
	.name = "exec",
	.summary = "run a command in a sandbox",
	.help = "Usage: wick exec [OPTION]... SANDBOX [--] COMMAND [ARGUMENT]...\n"
		"Run a command in a running sandbox, beside any others. It waits out a pause.\n"
		"\n"
		"  -d, --detach           print a job's number, for 'wick logs' and 'wick "
		"attach'\n" SETTINGS_HELP COMMAND_HELP,
	.options = OPTIONS(COMMAND_OPTIONS, OPTION_DETACH),
	.settings = SETTINGS_DEFAULTS | SETTINGS_LABELS,
	.operands_min = 2,
	.operands_max = SIZE_MAX,
	.takes_command = true,
	.run = exec,
};
