/* Lists what comes back from a sandbox, on standard error and as JSON. */
#pragma once

#include <jansson.h>

#include "sandbox/merge.h"

struct changes {
	json_t *list;
	const char *other_version; /* whose it is that gets another name in a conflict */
	bool is_quiet;
	size_t counts[CHANGE_BRANCH + 1];
};

/* Adds "changes" to @json. */
struct change_listener changes_begin(struct changes *changes, json_t *json);
/* Adds "change_count". */
void changes_end(const struct changes *changes, json_t *json);
