#pragma once

#include <sodium/utils.h>

#include "base/util.h"

static inline char *base64_encode(const void *bytes, size_t len)
{
	const size_t size = sodium_base64_ENCODED_LEN(len, sodium_base64_VARIANT_ORIGINAL);

	return sodium_bin2base64(xzalloc(size), size, bytes, len, sodium_base64_VARIANT_ORIGINAL);
}
