/*
 * Runs a search in a process that can read the caller's own files whatever their modes, as the file
 * server can. Otherwise a guest could hide a repository's settings from the guard with a chmod.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

typedef int owner_search(void *context, struct buffer *output, struct err *e);

/* Only @output and the error's text come back. The caller must have one thread. */
must_check int owner_process_run(owner_search *search, void *context, struct buffer *output,
				 struct err *e);
