/* A volume is a folder in the store that any number of sandboxes can mount, and that outlives them.
 */
#pragma once

#include <jansson.h>

#include "base/err.h"

#define VOLUME_SIZE_DEFAULT (10 * GiB)
#define VOLUME_SIZE_MIN MiB
#define VOLUME_SIZE_MAX (1024 * 1024 * GiB)

/* Fails with ERR_CONFLICT if the name is taken. */
must_check int volume_create(const char *name, uint64_t size_max, struct err *e);
/* As `wick volume inspect` prints it. A damaged one has "error". */
json_t *volume_describe(const char *name, struct err *e);
/* The same for each volume, by name. */
json_t *volume_list(struct err *e);
/* Removes none if any is missing, or is used by a sandbox or a snapshot. @names ends with NULL. */
must_check int volumes_remove(char *const *names, struct err *e);
