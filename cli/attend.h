/* Gives a command this process's streams, terminal and signals, and says how it ended. */
#pragma once

#include "cli/options.h"

/* Returns a signalfd. From here on, those signals no longer end us. */
int attend_signals(struct err *e);

must_check int attend_command(struct record *record, const struct command_spec *command,
			      const struct options *options, char *const *labels, int signal_fd,
			      struct exec_result *result, struct err *e);
