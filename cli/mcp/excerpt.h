/* The start and the end of a stream, as text for a model. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

struct excerpt {
	struct buffer kept;
	uint64_t left_out; /* of the middle */
};

void excerpt_add(struct excerpt *excerpt, const void *bytes, size_t len);
/* Frees the excerpt, and returns a JSON string. */
json_t *excerpt_end(struct excerpt *excerpt);
