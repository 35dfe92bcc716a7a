/*
 * Overwrites certain texts in a stream with as many '*'. Only an end that begins one of them is
 * held back, and not even that if it is a few bytes: any piece may end so by chance.
 */
#pragma once

#include "base/buffer.h"

struct needles {
	char **texts;
	size_t count;
};

/* Adds @text, and what it becomes in Base64 at each alignment. */
void needles_add(struct needles *needles, const char *text);
void needles_free(struct needles *needles);

struct mask {
	const struct needles *needles; /* or NULL */
	struct buffer tail;	       /* may begin a needle */
	size_t released;	       /* of the tail */
};

/* Replaces @piece with what can be passed on now. After the last, the mask is as new. */
void mask_apply(struct mask *mask, struct buffer *piece, bool is_last);
