/* wick exec, and wick cp */
#include "base/fd.h"
#include "cli/changes.h"
#include "cli/commands.h"
#include "cli/foreground.h"
#include "cli/jobs.h"
#include "cli/print.h"
#include "cli/result_file.h"
#include "sandbox/exec/copy_files.h"
#include "sandbox/exec/result.h"
#include "sandbox/workspace/sync.h"

static int exec_in_sandbox(const struct options *options, struct exec_result *result, struct err *e)
{
	const bool has_dashes = strcmp(options->operands[1], "--") == 0;
	const struct command_spec given = options_command(options, 1 + has_dashes);
	scoped_sandbox sandbox = SANDBOX_INIT;
	scoped_command command = { 0 };

	if (!has_dashes && options->operands[1][0] == '-')
		return fail(e,
			    "'%s' stands where the command should; put options before the sandbox",
			    options->operands[1]);
	if (sandbox_open(&sandbox, options->operands[0], e) < 0)
		return -1;

	json_auto_t *settings = json_incref(json_object_get(sandbox.record.json, "settings"));
	if (command_make(&command, &given, "", settings, e) < 0)
		return -1;
	if (options->text[OPTION_DETACH])
		return jobs_start(&sandbox.record, &command.spec, options, e);

	scoped_fd signal_fd = attend_signals(e);
	if (signal_fd < 0)
		return -1;
	return attend_command(&sandbox.record, attend_request(&command.spec, options, signal_fd),
			      options, options->lists[OPTION_LABEL], result, e);
}

static int exec(const struct options *options, struct err *e)
{
	scoped_result_file file = RESULT_FILE_INIT;

	if (result_open(&file, options->text[OPTION_RESULT], e) < 0)
		return -1;
	json_object_set_new(file.more, "sandbox", json_string(options->operands[0]));
	return result_finish(&file, exec_in_sandbox(options, &file.result, e), e);
}

const struct subcommand exec_subcommand = {
	.name = "exec",
	.summary = "run a command in a sandbox",
	.help = "Usage: wick exec [OPTION]... SANDBOX [--] COMMAND [ARGUMENT]...\n"
		"Run a command in a running sandbox, beside any others. It waits out a pause.\n"
		"\n"
		"  -d, --detach           print a job's number, for 'wick logs' and 'wick "
		"attach'\n" COMMAND_HELP,
	.options = COMMAND_OPTIONS | TAKES(OPTION_DETACH),
	.operands_min = 2,
	.operands_max = SIZE_MAX,
	.takes_command = true,
	.run = exec,
};

/* Returns the path after "SANDBOX:", or NULL for one of the host. */
static const char *guest_part(const char *operand)
{
	const size_t len = strcspn(operand, ":/");

	return len && operand[len] == ':' && *operand != '.' ? operand + len + 1 : NULL;
}

static int copy_out(struct record *record, const struct options *options, json_t *report,
		    struct err *e)
{
	const char *from = guest_part(options->operands[0]), *to = options->operands[1];
	scoped_changes changes = { 0 };
	const int result = options->text[OPTION_AS_WORKSPACE] ?
				   workspace_copy_out(record, from, to, &changes, e) :
				   transfer_out(record, from, to, -1, &changes, e);

	changes_tell(&changes, report, to);
	return result;
}

static int copy(const struct options *options, struct err *e)
{
	const char *from = options->operands[0], *to = options->operands[1];
	const bool goes_in = guest_part(to);
	scoped_sandbox sandbox = SANDBOX_INIT;

	if (goes_in == (guest_part(from) != NULL))
		return fail(e,
			    "give one path as SANDBOX:PATH, and begin a host's path that has ':' "
			    "with './'");
	if (goes_in && options->text[OPTION_AS_WORKSPACE])
		return fail(e, "--as-workspace is for copying out; leave it out");

	const char *in_guest = goes_in ? to : from;
	scoped_heap char *id = xasprintf("%.*s", (int)strcspn(in_guest, ":"), in_guest);
	json_auto_t *report = json_pack("{so so so}", "id", json_printable(id), "source",
					json_printable(from), "destination", json_printable(to));
	if (sandbox_open(&sandbox, id, e) < 0 ||
	    (goes_in ? transfer_in(&sandbox.record, from, guest_part(to), -1, e) :
		       copy_out(&sandbox.record, options, report, e)) < 0)
		return -1;
	return options->text[OPTION_JSON] ? print_json(json_incref(report)) : 0;
}

const struct subcommand cp_command = {
	.name = "cp",
	.summary = "copy files into or out of a sandbox",
	.help = "Usage: wick cp [--json] PATH SANDBOX:PATH\n"
		"       wick cp [--json] SANDBOX:PATH PATH\n"
		"Copy a file, link or folder, with modes and times. If the destination is a "
		"folder,\n"
		"the copy goes in it. 'FOLDER/.' stands for a folder's content.\n"
		"What the host would run unasked is withheld from a folder that comes out.\n"
		"\n"
		"  --as-workspace  copy a folder out to a new one, and list its files\n",
	.options = TAKES(OPTION_JSON) | TAKES(OPTION_AS_WORKSPACE),
	.operands_min = 2,
	.operands_max = 2,
	.run = copy,
};
