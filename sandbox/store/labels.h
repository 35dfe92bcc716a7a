/* The caller's own names for a sandbox or a command. */
#pragma once

#include <jansson.h>

#include "base/err.h"

#define LABELS_MAX 64
#define LABEL_SIZE_MAX 1024

/* Returns a copy of @inherited, which may be NULL, with each KEY=VALUE of @pairs set. */
json_t *labels_make(json_t *inherited, char *const *pairs, struct err *e);
bool labels_include(json_t *labels, json_t *wanted);
