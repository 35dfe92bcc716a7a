/* Turns the mounts that a user has asked for into those of a record, or refuses them. */
#pragma once

#include "sandbox/settings.h"

/* Changes nothing, and leaves @mounts NULL if @spec has none. */
must_check int mounts_make(const struct sandbox_spec *spec, json_t **mounts, struct err *e);
