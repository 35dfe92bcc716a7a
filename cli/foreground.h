/* Gives a command this process's streams, terminal and signals, and says how it ended. */
#pragma once

#include "cli/subcommand_options.h"

/*
 * Fills @io with our standard streams and the limits in @options, and returns its signalfd for the
 * caller to close. From here on, the signals that are passed on no longer end us.
 */
int foreground_open(const struct options *options, struct exec_io *io, struct err *e);
must_check int foreground_run(struct sandbox *sandbox, const struct command_spec *command,
			      const struct exec_io *io, struct exec_result *result, struct err *e);
/* Says which limit has ended the command, if one has. */
void foreground_explain_limit(struct sandbox *sandbox, const struct exec_io *io,
			      const struct exec_result *result, int fd);
