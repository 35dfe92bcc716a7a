/* Decodes a URL's percent escapes. */
#pragma once

#include <ctype.h>
#include <stdlib.h>

#include "base/util.h"

/* Works in place, and leaves %00 as it is. Returns whether anything was decoded. */
static inline bool percent_decode(char *text)
{
	char *to = text;
	const char *from = text;

	for (; *from; from++) {
		const bool is_escape = *from == '%' && isxdigit((unsigned char)from[1]) &&
				       isxdigit((unsigned char)from[2]);
		const long byte = is_escape ? strtol((char[]){ from[1], from[2], 0 }, NULL, 16) : 0;

		*to++ = (char)(byte ?: *from);
		from += byte ? 2 : 0;
	}
	*to = '\0';
	return to != from;
}
