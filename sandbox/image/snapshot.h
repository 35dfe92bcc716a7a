/* An image or template is booted once for each size, and kept as a snapshot to clone. */
#pragma once

#include "sandbox/image/base.h"
#include "sandbox/keeper/vm.h"

/* Its folder has these, an authority, and a copy of the built-in image, which an upgrade would
 * replace. */
#define SNAPSHOT_STATE "state"
#define SNAPSHOT_MEMORY "memory"
#define SNAPSHOT_LAYER "layer"
#define SNAPSHOT_WORKING_SET "working-set"

/* The functions may be NULL. */
struct progress {
	void (*building)(void *context, const char *title);
	void (*step_done)(void *context, const char *step);
	void *context;
	int output_fd; /* for what set-up commands print */
	void (*waiting)(void *context);
};

void progress_note(const struct progress *progress, const char *step);

/* Takes what @size leaves at zero from the template, or else from the defaults. */
struct vm_size snapshot_size(const struct base *base, struct vm_size size);

must_check int snapshot_build(const struct base *base, struct vm_size size,
			      const struct progress *progress, struct err *e);

/*
 * Returns the snapshot's folder, held. Builds it first if it is missing, stale, or the one that
 * @unusable holds, which may be -1.
 */
int snapshot_hold(const struct base *base, struct vm_size size, int unusable,
		  const struct progress *progress, struct err *e);
