/* What a command's process does between fork() and exec(). */
#pragma once

#include "proto/agent.h"

struct command_line {
	const char *dir, *user;
	char **arguments, **env;
	bool wants_terminal, is_builtin, is_job;
	struct agent_window window;
	uint64_t process_max;
};

/* A job that cannot start writes a struct err to @report. */
_Noreturn void process_become(const struct command_line *line, const int streams[AGENT_STREAMS],
			      int report);
