/* Shows progress on one line of standard error, if that is a terminal. */
#pragma once

#include "base/util.h"

/* @total is in bytes, or 0 if it is unknown. */
void progress_begin(uint64_t total, const char *format, ...) printf_like(2, 3);
void progress_advance(uint64_t bytes);
void progress_clear(void);
