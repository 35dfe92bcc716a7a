/* Knows the files that hold credentials: by their names, or by the values of a sandbox's secrets.
 */
#pragma once

#include "base/buffer.h"
#include "proto/archive/tree.h"
#include "sandbox/store/record.h"

struct secrets {
	struct buffer values;	     /* each with a NUL */
	const struct record *record; /* whose keeper has them instead; or NULL */
};

/* @rules are as for --secret, and end with NULL; or NULL. */
void secrets_from_environment(struct secrets *secrets, char *const *rules);
/* For a keeper. @env is as from network_proxy_env(). */
must_check int secrets_from_env(struct secrets *secrets, json_t *network, int env, struct err *e);
void secrets_of_sandbox(struct secrets *secrets, const struct record *record);
void secrets_free(struct secrets *secrets);
#define scoped_secrets scoped(secrets_free) struct secrets

bool secrets_exist(const struct secrets *secrets);
/* It says yes if it cannot tell. */
bool secrets_are_in_file(const struct secrets *secrets, int fd);

bool usually_holds_credentials(struct tree *host, const char *path);
