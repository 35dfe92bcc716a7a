/* Runs one of the agent's own commands to its end. proto/agent.h lists them. */
#pragma once

#include "sandbox/exec/session.h"

struct builtin {
	char *const *argv;
	const char *user;
	int input, output, signal_fd; /* or -1 */
	uint64_t output_max, timeout_ns;
	bool fails_if_writes_wait;
	const char *event; /* NULL keeps it out of the audit trail */
	const char *host_path, *guest_path;
	uint32_t *features;		  /* gets the agent's; or NULL */
	const struct keeper_exec *keeper; /* or NULL */
};

/* Any end but success is an error. */
must_check int builtin_run(const struct record *record, const struct builtin *builtin,
			   struct err *e);
/*
 * Waits for the agent, and gives it the time, entropy and its identity. A copy that has booted
 * cannot tell that it is a copy, and so @needs_machine_id. Success leaves @e alone.
 */
must_check int builtin_handshake(const struct record *record, bool needs_machine_id, struct err *e);
