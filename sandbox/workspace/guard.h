/* Withholds from the host each file of a guest's that the host's programs would run or follow. */
#pragma once

#include "proto/guard_rules.h"
#include "sandbox/workspace/blobs.h"
#include "sandbox/workspace/git/hooks.h"

struct guard {
	struct tree *host; /* which has not been changed yet */
	const char *root;  /* its real path */
	const char *top;   /* the folder in it that no link may lead out of */
	struct baseline *baseline;
	struct blobs *blobs;
	bool is_export;			 /* the host's folder is not the one that was sent */
	const struct buffer *unsearched; /* folders to guard whole, each with a NUL; or NULL */

	struct guarded_paths guarded; /* in lower case, as the host's file system may ignore case */
};

void guard_close(struct guard *guard);
#define scoped_guard scoped(guard_close) struct guard

/* Fills `guarded` once, from the folders that the baseline has. The calls below do this too. */
must_check int guard_find_paths(struct guard *guard, struct err *e);
/* Sets `withheld` on each file that the guest has changed, and that must not reach the host. */
must_check int guard_withhold_changes(struct guard *guard, struct err *e);
/* The same for a path in a commit. @target is a link's. Returns an enum withhold_reason, or -1. */
must_check int guard_check_path(struct guard *guard, const char *path, enum archive_type type,
				const char *target, struct err *e);
