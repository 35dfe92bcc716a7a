/* What a command's process does between fork() and exec(). */
#pragma once

#include "agent/protocol.h"

struct command_line {
	const char *folder, *user;
	char **arguments, **variables;
	bool wants_terminal, is_chore;
	struct agent_window window;
	uint64_t process_max;
};

_Noreturn void process_become(const struct command_line *line, const int streams[AGENT_STREAMS]);
