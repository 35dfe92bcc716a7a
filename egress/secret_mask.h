/*
 * Overwrites certain texts in a stream with as many '*'. The stream's last word is held back until
 * it has ended. Holding only what begins a secret would let a guest that has its guesses echoed
 * learn the secret a byte at a time.
 */
#pragma once

#include "base/buffer.h"

struct needles {
	char **strings;
	size_t count, longest;
	bool have_punctuation; /* so only a control character ends a word */
};

/* Adds @text, and what it becomes in Base64 at each alignment. */
void needles_add(struct needles *needles, const char *text);
void needles_free(struct needles *needles);

struct mask {
	const struct needles *needles; /* or NULL */
	struct buffer held;
};

/* Replaces @piece with what can be passed on now. After the last, the mask is as new. */
void mask_apply(struct mask *mask, struct buffer *piece, bool is_last);
