/* Text for logs and reports. */
#pragma once

#include "base/util.h"

/* And without a NUL. */
bool text_is_utf8(const void *text, size_t len);
/* Replaces control characters, and bytes that are not UTF-8, with '?'. */
void text_sanitize(char *text, size_t len);
/* The same, but for the control characters in @kept. */
void text_sanitize_lines(char *text, size_t len, const char *kept);

/* Writes a number in decimal, with no NUL, and returns the end. Safe in a signal handler. */
char *text_put_number(char *at, uint64_t number);
