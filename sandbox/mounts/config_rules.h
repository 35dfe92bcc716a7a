/* The changes that a guest may make to the config of a repository in a live folder. */
#pragma once

#include <jansson.h>

#include "base/err.h"

/* Each side is an object that has the list of values for each key. */
struct config_change {
	json_t *old, *new;
	bool is_in_dot_git; /* the repository's folder is called ".git" */
};

/* Fails, with the reason, unless what the change does to this @key is harmless. */
must_check int config_check_key(const struct config_change *change, const char *key, struct err *e);
