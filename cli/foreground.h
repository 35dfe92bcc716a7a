/* Gives a command this process's streams, terminal and signals, and says how it ended. */
#pragma once

#include "cli/options.h"

/* Returns a signalfd. From here on, the signals that are passed on no longer end us. */
int foreground_catch_signals(struct err *e);
/* With our standard streams, and the limits in @options. */
struct exec_io foreground_io(const struct options *options, int signal_fd);
must_check int foreground_run(struct sandbox *sandbox, const struct command_spec *command,
			      const struct exec_io *io, struct exec_result *result, struct err *e);
