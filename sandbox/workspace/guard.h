/* Decides what may leave a sandbox: nothing that the host's programs would run or follow unasked.
 */
#pragma once

#include "sandbox/workspace/blobs.h"
#include "sandbox/workspace/git/hooks.h"

enum hold {
	HOLD_NONE,
	HOLD_GIT,
	HOLD_AUTORUN,
	HOLD_LINK,
	HOLD_MOVED, /* its content is now only in a file that is held */
};

const char *hold_reason(enum hold hold);

struct guard {
	struct tree *host; /* which has not been changed yet */
	const char *root;  /* its real path */
	const char *top;   /* the folder in it that no link may lead out of */
	struct baseline *baseline;
	struct blobs *blobs;
	bool is_for_copy; /* the host's folder is not the one that was sent */

	struct named named; /* in lower case, as the host's file system may ignore case */
};

void guard_close(struct guard *guard);
#define scoped_guard scoped(guard_close) struct guard

/* Sets `hold` on each file that the guest has changed, and that is to stay on the host as it is. */
must_check int guard_hold_changes(struct guard *guard, struct err *e);
/* The same question for a path in a commit. @target is a link's. Returns an enum hold, or -1. */
must_check int guard_judge(struct guard *guard, const char *path, enum archive_type type,
			   const char *target, struct err *e);
