#include "base/text.h"

#include <stdio.h>
#include <string.h>

/* Returns the code point of a sequence of 2 to 4 bytes, or 0 if a continuation byte is wrong. */
static uint32_t decode(const uint8_t *bytes, size_t len)
{
	uint32_t code = bytes[0] & (0xff >> (len + 1));

	for (size_t i = 1; i < len; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	return code;
}

/* The length of the UTF-8 character at @bytes, or 0 if there is none or it is NUL. */
static size_t character_length(const uint8_t *bytes, size_t left)
{
	static const uint32_t lowest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };

	if (bytes[0] < 0x80)
		return bytes[0] != 0;

	size_t len = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || len > left)
		return 0;

	uint32_t code = decode(bytes, len);
	bool surrogate = code >= 0xd800 && code <= 0xdfff;
	return code >= lowest[len] && code <= 0x10ffff && !surrogate ? len : 0;
}

static bool is_control(const uint8_t *bytes)
{
	return bytes[0] < ' ' || bytes[0] == 0x7f || (bytes[0] == 0xc2 && bytes[1] < 0xa0);
}

/* Returns the code point of a whole character if it has Unicode's Bidi_Control property, or 0. */
static uint32_t direction_control(const uint8_t *bytes, size_t len)
{
	const uint32_t code = len > 1 ? decode(bytes, len) : 0;
	const bool is_bidi = code == 0x061c || code == 0x200e || code == 0x200f ||
			     (code >= 0x202a && code <= 0x202e) ||
			     (code >= 0x2066 && code <= 0x2069);

	return is_bidi ? code : 0;
}

bool text_is_utf8(const void *text, size_t len)
{
	for (size_t at = 0, step; at < len; at += step) {
		step = character_length((const uint8_t *)text + at, len - at);
		if (!step)
			return false;
	}
	return true;
}

void text_sanitize(char *text, size_t len)
{
	for (size_t at = 0; at < len;) {
		const uint8_t *next = (const uint8_t *)text + at;
		const size_t good = character_length(next, len - at);

		if (good && !is_control(next) && !direction_control(next, good))
			at += good;
		else
			text[at++] = '?';
	}
}

void text_sanitize_lines(char *text, size_t len, const char *kept)
{
	for (size_t start = 0, at = 0; at <= len; at++) {
		if (at < len && (!text[at] || !strchr(kept, text[at])))
			continue;
		text_sanitize(text + start, at - start);
		start = at + 1;
	}
}

void text_escape(struct buffer *to, const void *text, size_t len, const char *kept)
{
	const size_t start = to->len;

	for (size_t at = 0, step; at < len; at += step) {
		const uint8_t *next = (const uint8_t *)text + at;
		const size_t good = character_length(next, len - at);

		step = good ?: 1;
		if (direction_control(next, good))
			buffer_printf(to, "<U+%04X>", direction_control(next, good));
		else
			buffer_append(to, next, step);
	}
	if (len)
		text_sanitize_lines((char *)to->bytes + start, to->len - start, kept);
}

void text_print_err(const char *severity, struct err *e)
{
	text_sanitize(e->text, strlen(e->text));
	(void)fprintf(stderr, "%s: %s\n", severity, e->text);
}

char *text_put_number(char *at, uint64_t number)
{
	uint64_t unit = 1;

	while (number / unit >= 10)
		unit *= 10;
	for (; unit; unit /= 10)
		*at++ = (char)('0' + number / unit % 10);
	return at;
}
