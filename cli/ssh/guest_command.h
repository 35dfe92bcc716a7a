/*
 * Runs one action of the SSH helper as `wick exec` would. sandbox_exec() blocks, so each command
 * has a thread, which its owner reaches through non-blocking sockets.
 */
#pragma once

#include <pthread.h>

#include "sandbox/sandbox.h"

struct guest_command {
	struct sandbox *sandbox;
	const char *user; /* or NULL */
	/* The owner may set these before the start. */
	struct buffer env; /* an array of allocated NAME=VALUE */
	bool wants_terminal;
	struct agent_window window;

	const char *action; /* NULL until the start */
	char *arguments[2];
	pthread_t thread;
	/* One socket has standard input and output. That of standard error ends with the command.
	 */
	int stdio, errors, signals;
	int thread_stdio, thread_errors, thread_signals;
	int exit_status;
};

struct guest_command guest_command_make(struct sandbox *sandbox, const char *user);
/* @action is one of proto/ssh_helper.h's. An argument that it does not take is NULL. */
must_check int guest_command_start(struct guest_command *command, const char *action,
				   const char *first, const char *second, struct err *e);
/* These two do nothing unless the command runs. */
void guest_command_signal(struct guest_command *command, int signal);
void guest_command_kill(struct guest_command *command);
/* Its next output then ends it, as SIGPIPE would. */
void guest_command_break_output(struct guest_command *command);
void guest_command_resize(struct guest_command *command, struct agent_window window);
/* Call this once its standard error has ended. It sets the exit status. */
void guest_command_join(struct guest_command *command);
/* For a command that has been joined, or was never started. */
void guest_command_free(struct guest_command *command);
