/* wick image import */
#include "cli/commands.h"
#include "sandbox/template.h"

static int import(const struct options *options, struct err *e)
{
	return image_import(options->operands[0], options->operands[1],
			    options_number(options, OPTION_MAX_SIZE, IMAGE_SIZE_MAX_MIB), e);
}

const struct subcommand image_import_command = {
	.name = "image import",
	.summary = "turn a container image, a tarball or a folder into an image",
	.help = "Usage: wick image import [--max-size MIB] SOURCE NAME\n"
		"Store an image, in place of any of that name. SOURCE is one of:\n"
		"\n"
		"  docker://REFERENCE         from a registry\n"
		"  oci:FOLDER[:TAG]           an OCI layout\n"
		"  docker-archive:FILE[:TAG]  what 'docker save' wrote\n"
		"  FILE                       a tar archive of a root; '-' is standard input\n"
		"  FOLDER                     a root\n"
		"  builtin:NAME               base or code-interpreter-v1, from Debian's packages\n"
		"\n"
		"  --max-size MIB  refuse one that expands past this (default 131072)\n",
	.options = OPTIONS(OPTION_MAX_SIZE),
	.operands_min = 2,
	.operands_max = 2,
	.run = import,
};
