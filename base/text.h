/* Makes foreign text safe to show. */
#pragma once

#include "base/util.h"

/* Replaces control characters, and bytes that are not UTF-8, with '?'. */
void text_sanitize(char *text, size_t len);
