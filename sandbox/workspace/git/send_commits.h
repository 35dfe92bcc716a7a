/*
 * Gives a guest the host's new commits. Its branch follows the host's if it has none of its own,
 * and otherwise they arrive as "host/BRANCH". Git on the host prepares the files, so the guest
 * needs none.
 */
#pragma once

#include "sandbox/workspace/git/checkout.h"
#include "sandbox/workspace/scan.h"

/*
 * Adds to @gits the files for the guest's repository, to @locks the paths that must not exist
 * there, and to @changes what that brings. Marks the files that go only with a branch, or cannot go
 * yet.
 */
must_check int git_update_prepare(struct merge *merge, struct checkout *checkout,
				  const struct scan *scan, struct scan *gits, struct index *locks,
				  struct changes *changes, struct err *e);
/* Once the guest has them. */
must_check int git_update_remember(struct merge *merge, const struct checkout *checkout,
				   struct err *e);
