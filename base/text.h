/* Makes untrusted text safe to show in logs and on terminals. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

/* Whether @text is valid UTF-8 without a NUL. */
bool text_is_utf8(const void *text, size_t len);
/* Puts '?' for control characters, those that change the direction, and what is not UTF-8. */
void text_sanitize(char *text, size_t len);
/* As text_sanitize(), but leaves the control characters in @kept. */
void text_sanitize_lines(char *text, size_t len, const char *kept);
/* Appends sanitized lines, but spells a change of direction out, as in "<U+202E>". */
void text_escape(struct buffer *to, const void *text, size_t len, const char *kept);
/* Sanitizes an error's text, and prints it on standard error as "@severity: text". */
void text_print_err(const char *severity, struct err *e);

/* Writes a number in decimal, with no NUL, and returns the end. Safe in a signal handler. */
char *text_put_number(char *at, uint64_t number);
