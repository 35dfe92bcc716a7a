/* Base64, by libsodium. */
#pragma once

#include <sodium/utils.h>
#include <string.h>

#include "base/buffer.h"

static inline char *base64_encode(const void *bytes, size_t len)
{
	const size_t size = sodium_base64_ENCODED_LEN(len, sodium_base64_VARIANT_ORIGINAL);

	return sodium_bin2base64(xzalloc(size), size, bytes, len, sodium_base64_VARIANT_ORIGINAL);
}

/* Appends to @to. Takes either alphabet, with or without padding. */
must_check static inline bool base64_decode(const char *text, struct buffer *to)
{
	const size_t text_len = strlen(text);
	const int variant = strpbrk(text, "-_") ? sodium_base64_VARIANT_URLSAFE_NO_PADDING :
						  sodium_base64_VARIANT_ORIGINAL_NO_PADDING;
	size_t len;

	if (sodium_base642bin(buffer_reserve(to, text_len), text_len, text, text_len, " =", &len,
			      NULL, variant) < 0)
		return false;
	to->len += len;
	return true;
}
