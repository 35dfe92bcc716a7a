#include "egress/secret_mask.h"

#include <ctype.h>
#include <string.h>

#include "base/base64.h"

static bool is_in_token(uint8_t byte)
{
	return isalnum(byte) || (byte && strchr("+-./:=_~", byte));
}

static void add(struct needles *needles, char *owned)
{
	needles->strings = xrealloc(needles->strings, (needles->count + 1) * sizeof(char *));
	needles->strings[needles->count++] = owned;
	needles->longest = max_u64(needles->longest, strlen(owned));
	for (; *owned; owned++)
		needles->have_punctuation |= !is_in_token(*owned);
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
		free(needles->strings[--needles->count]);
	free(needles->strings);
	needles->strings = NULL;
}

static void overwrite(struct buffer *text, const char *needle)
{
	const size_t len = strlen(needle);
	uint8_t *end = text->bytes + text->len;

	for (uint8_t *at = text->bytes; (at = memmem(at, end - at, needle, len)); at += len)
		memset(at, '*', len);
}

static size_t last_word(const struct buffer *text, const struct needles *needles)
{
	size_t len = 0;

	for (; len < text->len && len + 1 < needles->longest; len++) {
		const uint8_t byte = text->bytes[text->len - len - 1];

		if (needles->have_punctuation ? iscntrl(byte) : !is_in_token(byte))
			break;
	}
	return len;
}

void mask_apply(struct mask *mask, struct buffer *piece, bool is_last)
{
	const struct needles *needles = mask->needles;

	if (!needles || !(piece->len || (is_last && mask->held.len)))
		return;
	if (mask->held.len) {
		buffer_append(&mask->held, piece->bytes, piece->len);
		buffer_free(piece);
		*piece = mask->held;
		mask->held = (struct buffer){ 0 };
	}
	for (size_t i = 0; i < needles->count; i++)
		overwrite(piece, needles->strings[i]);

	const size_t held = is_last ? 0 : last_word(piece, needles);
	piece->len -= held;
	buffer_append(&mask->held, piece->bytes + piece->len, held);
}
