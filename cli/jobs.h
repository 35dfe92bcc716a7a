/* Starts a job, which is a command that runs on without a client. */
#pragma once

#include "cli/subcommand_options.h"

/* Prints the job's number. */
must_check int jobs_start(struct sandbox *sandbox, const struct command_spec *command,
			  const struct options *options, struct err *e);
