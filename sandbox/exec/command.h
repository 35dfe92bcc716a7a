/* Opens commands with the defaults in the "settings" that an image, template or sandbox stores. */
#pragma once

#include "sandbox/exec/session.h"

/* Follows Docker: the command's variables add to the settings'. Give @cancellation or @io. */
struct exec_session *command_open(const struct record *record, const struct command_spec *given,
				  const struct cancellation *cancellation, const struct exec_io *io,
				  struct err *e);

/* The value that commands get for a variable whose name has @len bytes; or "". */
const char *settings_getenv(json_t *settings, const char *name, size_t len);
/* These do nothing for NULL, and refuse text that is not UTF-8. */
must_check int settings_add(json_t *settings, const struct command_defaults *defaults,
			    struct err *e);
must_check int settings_set(json_t *settings, const char *key, const char *text, struct err *e);
must_check int settings_extend(json_t *settings, const char *key, char *const *strings,
			       struct err *e);

/* The rest is in internal_commands.c. This script starts $0, and waits until $1 succeeds. */
extern const char command_start_script[];
/* Runs the "start" command of the record's settings, if any, and waits until "ready" succeeds. */
must_check int command_start_services(const struct record *record, struct err *e);
/* Waits for the agent, and leaves what a shell, or a login shell, needs in the page cache. */
must_check int command_warm_up(const struct record *record, bool is_login, struct err *e);
