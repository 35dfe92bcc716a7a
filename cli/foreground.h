/* Gives a command this process's streams, terminal and signals, and says how it ended. */
#pragma once

#include "cli/options.h"

/* Returns a signalfd. From here on, those signals no longer end us. */
int attend_signals(struct err *e);

struct exec_request attend_request(const struct command_spec *command,
				   const struct options *options, int signal_fd);
must_check int attend_command(struct record *record, struct exec_request request,
			      const struct options *options, char *const *labels,
			      struct exec_result *result, struct err *e);
