/* An image or template is booted once for each size, and kept as a snapshot to clone. */
#pragma once

#include "sandbox/origin.h"
#include "sandbox/sandbox.h"

struct progress {
	void (*building)(void *context, const char *title);
	void (*step_done)(void *context, const char *step);
	void *context;
	int output_fd; /* for what set-up commands print */
};

/* Takes what @size leaves at zero from the template, or else from the defaults. */
struct sandbox_size snapshot_size(const struct origin *origin, struct sandbox_size size);

must_check int snapshot_build(const struct origin *origin, struct sandbox_size size,
			      const struct progress *progress, struct err *e);

/* Builds the snapshot first if it is missing, stale, damaged, or from another kind of CPU. */
must_check int snapshot_clone(struct sandbox *sandbox, const struct origin *origin,
			      struct sandbox_size size, const struct progress *progress,
			      struct err *e);
