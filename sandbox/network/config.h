/*
 * The "network" object of a sandbox or template: "allow", "secrets" and "publish" as lists of text,
 * and the caps. "deny" and "except" are lists of patterns that narrow the rules. The object never
 * holds a secret's value.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Replaces the rules, and the caps that @spec gives. After a failure, drop the object. */
must_check int network_allow(json_t *network, const struct network_spec *spec, struct err *e);
/*
 * Removes the rules in @unwanted, adds those of @spec and sets the caps that it gives. A host
 * without ports or options stands for every rule for that host. After a failure, drop the object.
 */
must_check int network_edit(json_t *network, const struct network_spec *spec, char *const *unwanted,
			    struct err *e);
/* The rules of @before that @after lacks. */
json_t *network_lost_rules(json_t *before, json_t *after);
must_check int network_publish(json_t *network, char *const *strings, struct err *e);
/* Each text is a host port, or all that was published. */
must_check int network_unpublish(json_t *network, char *const *strings, struct err *e);

/* Gives the guest's commands each secret's placeholder. */
void network_add_placeholders(json_t *network, json_t *settings);
/* Fails if a secret's value is about to be sent to the guest. */
must_check int network_guard_secrets(json_t *network, char *const *strings, struct err *e);

/* Puts what the proxy needs of our environment in a file. @fd is -1 if that is nothing. */
must_check int network_proxy_env(json_t *network, int *fd, struct err *e);
/* Returns a file that holds the object. */
int network_to_file(json_t *network, struct err *e);
