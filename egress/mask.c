#include "egress/mask.h"

#include <string.h>

#include "egress/base64.h"

#define SLACK_MAX 3

static void add(struct needles *needles, char *owned)
{
	needles->texts = xrealloc(needles->texts, (needles->count + 1) * sizeof(char *));
	needles->texts[needles->count++] = owned;
}

void needles_add(struct needles *needles, const char *text)
{
	add(needles, xstrdup(text));
	for (int shift = 0; shift < 3; shift++) {
		scoped_heap char *shifted = xasprintf("%*s%s", shift, "", text);
		scoped_heap char *encoded = base64_encode(shifted, strlen(shifted));
		/* The digits that the bytes before and after it have no part in. */
		const int first = DIV_ROUND_UP(8 * shift, 6), end = (int)(8 * strlen(shifted) / 6);

		add(needles, xasprintf("%.*s", end - first, encoded + first));
	}
}

void needles_free(struct needles *needles)
{
	while (needles->count)
		free(needles->texts[--needles->count]);
	free(needles->texts);
	needles->texts = NULL;
}

static void overwrite(struct buffer *text, const char *needle)
{
	const size_t len = strlen(needle);
	uint8_t *end = text->bytes + text->len;

	for (uint8_t *at = text->bytes; (at = memmem(at, end - at, needle, len)); at += len)
		memset(at, '*', len);
}

/* The length of the longest end of @text that begins @needle. */
static size_t overlap(const struct buffer *text, const char *needle)
{
	const uint8_t *end = text->bytes + text->len;

	for (const uint8_t *at = end - min_u64(text->len, strlen(needle) - 1);
	     (at = memchr(at, *needle, end - at)); at++) {
		if (memcmp(at, needle, end - at) == 0)
			return end - at;
	}
	return 0;
}

void mask_apply(struct mask *mask, struct buffer *piece, bool is_last)
{
	const struct needles *needles = mask->needles;
	size_t kept = 0, held = 0;

	if (!needles || !(piece->len || (is_last && mask->tail.len)))
		return;
	if (mask->tail.len) {
		buffer_append(&mask->tail, piece->bytes, piece->len);
		buffer_free(piece);
		*piece = mask->tail;
		mask->tail = (struct buffer){ 0 };
	}
	for (size_t i = 0; i < needles->count; i++)
		overwrite(piece, needles->texts[i]);
	for (size_t i = 0; i < needles->count && !is_last; i++) {
		const size_t len = overlap(piece, needles->texts[i]);

		kept = max_u64(kept, len);
		if (len > min_u64(SLACK_MAX, strlen(needles->texts[i]) / 4))
			held = max_u64(held, len);
	}

	const size_t from = mask->released, to = max_u64(piece->len - held, from);
	buffer_append(&mask->tail, piece->bytes + piece->len - kept, kept);
	mask->released = to - (piece->len - kept);
	piece->len = to;
	buffer_consume(piece, from);
}
