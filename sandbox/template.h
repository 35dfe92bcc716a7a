/* The built-in image, booted once for each size and kept as a snapshot to clone. */
#pragma once

#include "sandbox/sandbox.h"

struct progress {
	void (*building)(void *context);
	void (*step_done)(void *context, const char *step);
	void *context;
};

/* Builds the template first if it is missing, stale, damaged, or from another kind of CPU. */
must_check int template_clone(struct sandbox *sandbox, struct sandbox_size size,
			      const struct progress *progress, struct err *e);
