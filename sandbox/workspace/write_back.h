/* Carries out a merge on the host, behind a journal, and brings the baseline up to date. */
#pragma once

#include "sandbox/workspace/merge.h"

struct write_options {
	struct changes *changes;
	/* Only these paths are written, and no reference moves; or NULL for all. */
	bool (*wants)(void *context, const char *path);
	void *context;
};

/* The caller has the folder's turn. After a failed write, nothing more is deleted. */
must_check int write_back(struct merge *merge, const struct write_options *options, struct err *e);
