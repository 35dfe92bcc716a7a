/* Runs a command in a sandbox, across pauses, and puts it in the audit trail. */
#pragma once

#include "sandbox/store/record.h"

/* @labels are KEY=VALUE, and end with NULL; or NULL. */
must_check int visit_exec(struct record *record, const struct exec_request *request,
			  char *const *labels, struct exec_result *result, struct err *e);

/*
 * The same for a caller that turns @exec and moves its bytes, and for whom a pause is the end.
 * Without @labels it stays out of the audit trail.
 */
struct visit *visit_open(struct record *record, const struct command_spec *command,
			 char *const *labels, struct exec **exec, struct err *e);
void visit_close(struct visit *visit, bool is_over);

/* One of the agent's own commands. */
struct builtin {
	char *const *argv;
	const char *user;
	int input, output, signal_fd; /* or -1 */
	uint64_t output_max, timeout_ns;
	bool fails_if_writes_wait;
	const char *event; /* NULL keeps it out of the audit trail */
	const char *host_path, *guest_path;
	uint32_t *features; /* gets the agent's; or NULL */
};

/* Any end but success is an error. */
must_check int visit_builtin(struct record *record, const struct builtin *builtin, struct err *e);

/* Waits for the agent, which so gets the time, entropy and its identity. */
must_check int visit_greet(struct record *record, struct err *e);
/* Its agent cannot tell that it is a copy, so this also asks for a new machine id. */
must_check int visit_greet_booted_fork(struct record *record, struct err *e);
