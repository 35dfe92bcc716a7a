/*
 * Overwrites secrets in a stream with as many '*'. The stream's last word is always held back until
 * it ends. If only a secret's prefix were held back, a guest that has its guesses echoed could
 * learn the secret a byte at a time.
 */
#pragma once

#include "base/buffer.h"

struct needles {
	char **strings;
	size_t count, longest;
	bool have_punctuation; /* so only a control character ends a word */
};

/* Adds @text, and its Base64 encoding at each of the three alignments. */
void needles_add(struct needles *needles, const char *text);

struct mask {
	const struct needles *needles; /* or NULL */
	struct buffer held;
	uint64_t frame_left; /* of the current WebSocket frame's payload */
};

/* Replaces @chunk with what can be forwarded now. After the last chunk, nothing is held back. */
void mask_apply(struct mask *mask, struct buffer *chunk, bool is_last);
/* Masks each frame's payload by itself. Leaves an incomplete frame header in @input. */
void mask_websocket_frames(struct mask *mask, struct buffer *input, struct buffer *output);
