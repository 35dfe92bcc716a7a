/*
 * Gives a guest the host's new commits. The guest's branch follows the host's unless it has commits
 * of its own, and then the host's arrives as "host/BRANCH". Git on the host prepares the files, so
 * the guest needs no Git.
 */
#pragma once

#include "sandbox/workspace/git/checkout.h"
#include "sandbox/workspace/scan.h"

/* What the checkouts add to the host's changes. */
struct git_update {
	const struct scan *scan; /* of the work trees */
	struct scan files;	 /* for the guest's Git folders */
	struct index locks;	 /* the paths that must not exist there */
	struct changes *changes;
};

/* Also marks the files that are sent only with a branch, or that cannot be sent yet. */
must_check int checkout_prepare_update(struct checkout *checkout, struct git_update *update,
				       struct err *e);
/* Records in the baseline that the guest has the update. */
must_check int checkout_finish_update(const struct checkout *checkout, struct err *e);
