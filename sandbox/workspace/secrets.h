/* Recognizes the files that hold credentials, by their names or by a sandbox's secrets' values. */
#pragma once

#include "proto/archive/confined_tree.h"
#include "sandbox/store/record.h"

struct secrets {
	struct buffer values;	     /* each with a NUL */
	const struct record *record; /* whose keeper has the values instead; or NULL */
};

/* Takes the values from our environment. @rules are as for --secret, and end with NULL. */
void secrets_from_rules(struct secrets *secrets, char *const *rules);
/* For a keeper, whose KEEPER_ENV_FD is from network_proxy_env(). */
must_check int secrets_from_env(struct secrets *secrets, json_t *network, struct err *e);
void secrets_of_sandbox(struct secrets *secrets, const struct record *record);
void secrets_free(struct secrets *secrets);
#define scoped_secrets scoped(secrets_free) struct secrets

bool secrets_exist(const struct secrets *secrets);
/* Returns true if it cannot tell. */
bool secrets_are_in_file(const struct secrets *secrets, int fd);

bool usually_holds_credentials(struct tree *host, const char *path);
