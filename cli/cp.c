/* wick cp */
#include "cli/commands.h"
#include "cli/print.h"

/* Returns the path after "SANDBOX:", or NULL for a path on the host. */
static const char *guest_part(const char *operand)
{
	const size_t len = strcspn(operand, ":/");

	return len && operand[len] == ':' && *operand != '.' ? operand + len + 1 : NULL;
}

static int copy_out(struct sandbox *sandbox, const struct options *options, json_t *report,
		    struct err *e)
{
	const char *from = guest_part(options->operands[0]), *to = options->operands[1];
	scoped_changes changes = { 0 };
	const int result = options->text[OPTION_AS_WORKSPACE] ?
				   workspace_copy_out(sandbox, from, to, &changes, e) :
				   sandbox_copy_out(sandbox, from, to, -1, &changes, e);

	print_changes(&changes, report, to);
	return result;
}

static int copy(const struct options *options, struct err *e)
{
	const char *from = options->operands[0], *to = options->operands[1];
	const bool goes_in = guest_part(to);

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
	scoped_sandbox *sandbox = sandbox_open(id, e);
	if (!sandbox)
		return -1;

	const int result = goes_in ? sandbox_copy_in(sandbox, from, guest_part(to), -1, e) :
				     copy_out(sandbox, options, report, e);
	if (result < 0)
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
	.options = OPTIONS(OPTION_JSON, OPTION_AS_WORKSPACE),
	.operands_min = 2,
	.operands_max = 2,
	.run = copy,
};
