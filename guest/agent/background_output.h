/*
 * Reads a command's output after the command has ended, for as long as a process that it left in
 * the background holds the other end. Closing it would kill that process at its next write.
 */
#pragma once

#include "base/loop.h"
#include "base/ring.h"

/* Takes the descriptor of @output. The last @keep bytes stay in @log, which may be NULL. */
void drain_start(struct watch *output, struct ring *log, size_t keep);
/* Call this before a log is freed. Its drain goes on, and discards what it reads. */
void drain_forget_log(const struct ring *log);
