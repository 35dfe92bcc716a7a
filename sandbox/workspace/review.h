/* What a struct review is. */
#pragma once

#include "sandbox/workspace/handle.h"

struct review {
	struct sandbox *sandbox, *found; /* or NULL. Only one that was found is owned */
	struct workspace *workspace;	 /* the sandbox's; or NULL */
	bool has_changes;		 /* that are stored for review */
	bool has_paths;	    /* otherwise the one path is the workspace or the working folder */
	struct index paths; /* absolute */
	struct index dirs;  /* those at or above the paths, which may have withheld files */
};

/* Calls @show for each stored change, and then for each withheld file. */
must_check int review_show(struct review *review, preview_fn *show, void *context, struct err *e);
/* Fails with why there is nothing to show or to apply. */
must_check int review_fail_as_empty(const struct review *review, struct err *e);
