#include "egress/secret_mask.h"

#include <ctype.h>
#include <string.h>

#include "base/base64.h"

/* The header of a WebSocket frame: RFC 6455, section 5.2 */
enum { HEADER_MIN = 2, HAS_KEY = 0x80, KEY_SIZE = 4, LENGTH_IN_2 = 126, LENGTH_IN_8 = 127 };

static bool is_in_token(uint8_t byte)
{
	return isalnum(byte) || (byte && strchr("+-./:=_~", byte));
}

static void add_needle(struct needles *needles, char *owned)
{
	needles->strings = xrealloc(needles->strings, (needles->count + 1) * sizeof(char *));
	needles->strings[needles->count++] = owned;
	needles->longest = max_u64(needles->longest, strlen(owned));
	for (; *owned; owned++)
		needles->have_punctuation |= !is_in_token(*owned);
}

void needles_add(struct needles *needles, const char *text)
{
	add_needle(needles, xstrdup(text));
	for (int shift = 0; shift < 3; shift++) {
		scoped_heap char *shifted = xasprintf("%*s%s", shift, "", text);
		scoped_heap char *encoded = base64_encode(shifted, strlen(shifted));
		/* Keep only the digits that do not depend on the neighbouring bytes. */
		const int first = DIV_ROUND_UP(8 * shift, 6), end = (int)(8 * strlen(shifted) / 6);

		add_needle(needles, xasprintf("%.*s", end - first, encoded + first));
	}
}

static void overwrite(struct buffer *text, const char *needle)
{
	const size_t len = strlen(needle);
	uint8_t *end = text->bytes + text->len;

	for (uint8_t *at = text->bytes; (at = memmem(at, end - at, needle, len)); at += len)
		memset(at, '*', len);
}

static size_t last_word_len(const struct buffer *text, const struct needles *needles)
{
	size_t len = 0;

	for (; len < text->len && len + 1 < needles->longest; len++) {
		const uint8_t byte = text->bytes[text->len - len - 1];

		if (needles->have_punctuation ? iscntrl(byte) : !is_in_token(byte))
			break;
	}
	return len;
}

void mask_apply(struct mask *mask, struct buffer *chunk, bool is_last)
{
	const struct needles *needles = mask->needles;

	if (!needles || !(chunk->len || (is_last && mask->held.len)))
		return;
	if (mask->held.len) {
		buffer_append(&mask->held, chunk->bytes, chunk->len);
		buffer_free(chunk);
		*chunk = mask->held;
		mask->held = (struct buffer){ 0 };
	}
	for (size_t i = 0; i < needles->count; i++)
		overwrite(chunk, needles->strings[i]);

	const size_t held = is_last ? 0 : last_word_len(chunk, needles);
	chunk->len -= held;
	buffer_append(&mask->held, chunk->bytes + chunk->len, held);
}

/* Returns the header's size, or 0 if it is incomplete. */
static size_t read_frame_header(struct mask *mask, const uint8_t *bytes, size_t len)
{
	if (len < HEADER_MIN)
		return 0;

	const uint8_t length = bytes[1] & ~HAS_KEY;
	const size_t width = 2 * (length == LENGTH_IN_2) + 8 * (length == LENGTH_IN_8);
	const size_t size = HEADER_MIN + width + (bytes[1] & HAS_KEY ? KEY_SIZE : 0);

	if (len < size)
		return 0;
	mask->frame_left = width ? 0 : length;
	for (size_t i = 0; i < width; i++)
		mask->frame_left = mask->frame_left << 8 | bytes[HEADER_MIN + i];
	return size;
}

void mask_websocket_frames(struct mask *mask, struct buffer *input, struct buffer *output)
{
	size_t at = 0;

	for (size_t len = 1; len && at < input->len; at += len) {
		const uint8_t *next = input->bytes + at;
		scoped_buffer payload = { 0 };

		if (!mask->frame_left) {
			len = read_frame_header(mask, next, input->len - at);
			buffer_append(output, next, len);
			continue;
		}
		len = min_u64(mask->frame_left, input->len - at);
		mask->frame_left -= len;
		buffer_append(&payload, next, len);
		mask_apply(mask, &payload, !mask->frame_left);
		buffer_append(output, payload.bytes, payload.len);
	}
	buffer_consume(input, at);
}
