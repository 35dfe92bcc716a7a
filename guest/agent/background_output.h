/*
 * Keeps reading an ended command's output while a background process holds the other end. Closing
 * the pipe would kill that process at its next write.
 */
#pragma once

#include "base/loop.h"
#include "base/ring.h"

/* Takes the descriptor of @output. The last @keep bytes stay in @log, which may be NULL. */
void background_output_start(struct watch *output, struct ring *log, size_t keep);
/* Call this before @log is freed. Reading continues, and the output is discarded. */
void background_output_forget_log(const struct ring *log);
