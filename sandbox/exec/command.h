/* What to run, and how. */
#pragma once

#include <jansson.h>

#include "base/err.h"
#include "proto/agent.h"

/* The lists end with NULL. */
struct command_spec {
	char *const *argv;
	char *const *env;	/* NAME=VALUE; or NULL */
	const char *user, *dir; /* NULL: root, and "/" */
	bool wants_terminal, is_builtin;
	uint32_t process_max;		    /* or 0 */
	uint64_t id;			    /* 0: any */
	uint64_t releases;		    /* the id of a command to kill and forget first; or 0 */
	const struct agent_attachment *tap; /* or NULL */
	const char *note;		    /* of the job that a tap starts */
	struct agent_window window;	    /* zero: that of our own terminal */
};

/* A command with an image's defaults filled in. It borrows its strings. */
struct command {
	struct command_spec spec;
	char **argv, **env;
};

/*
 * Follows Docker: the entry point goes before the arguments, the image's command stands in for
 * none, and variables add to the image's. @entrypoint replaces the image's, and "" drops it.
 */
must_check int command_make(struct command *command, const struct command_spec *given,
			    const char *entrypoint, json_t *settings, struct err *e);
void command_free(struct command *command);
#define scoped_command scoped(command_free) struct command

/* Adds @defaults' variables, user and folder to an image's settings. They must be UTF-8. */
must_check int settings_add(json_t *settings, const struct command_spec *defaults, struct err *e);
/* These do nothing for NULL. */
must_check int settings_set(json_t *settings, const char *key, const char *text, struct err *e);
must_check int settings_extend(json_t *settings, const char *key, char *const *strings,
			       struct err *e);
