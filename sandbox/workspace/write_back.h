/* Carries out a merge on the host, behind a journal, and brings the baseline up to date. */
#pragma once

#include "sandbox/workspace/merge.h"

struct write_options {
	struct changes *changes;
	/* Only these paths are written, and no reference moves; or NULL for all. */
	bool (*wants)(void *context, const struct file *file);
	void *context;
};

/* The caller has the folder's turn. After a failed write, nothing more is deleted. */
must_check int write_back(struct merge *merge, const struct write_options *options, struct err *e);
/* Keeps the guest's side of each conflict that the user has settled, if only by `git clean`. */
must_check int write_back_settled(struct merge *merge, struct changes *changes, struct err *e);
