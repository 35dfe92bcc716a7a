/* Fills in a command from the "settings" that an image, a template or a sandbox stores. */
#pragma once

#include "sandbox/exec/session.h"

/* A command with its defaults. It borrows its strings, from the settings too. */
struct command {
	struct command_spec spec;
	char **argv, **env;
	char *login_env[3];
};

/* Follows Docker: variables add to the image's. @id is the sandbox's. Fails with ERR_INVALID. */
must_check int command_resolve(struct command *command, const struct command_spec *given,
			       json_t *settings, const char *id, struct err *e);
void command_free(struct command *command);
#define scoped_command scoped(command_free) struct command

/* Opens a session for @given, with the defaults of the record's settings. */
struct exec_session *command_open(const struct record *record, const struct command_spec *given,
				  const struct cancellation *cancellation, const struct exec_io *io,
				  struct err *e);

/* Adds @defaults to the settings. They must be UTF-8. */
must_check int settings_add(json_t *settings, const struct command_defaults *defaults,
			    struct err *e);
/* These do nothing for NULL. */
must_check int settings_set(json_t *settings, const char *key, const char *text, struct err *e);
must_check int settings_extend(json_t *settings, const char *key, char *const *strings,
			       struct err *e);
