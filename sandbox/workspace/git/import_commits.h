/* Carries out the plan for a guest's commits, through the host's Git. */
#pragma once

#include "sandbox/workspace/git/plan_commits.h"
#include "sandbox/workspace/journal.h"

/* Before the files are written: the objects, and each reference but the checked-out one. */
must_check int checkouts_take_commits(struct merge *merge, struct changes *changes, struct err *e);
/* After them: that one. */
must_check int checkouts_finish(struct merge *merge, struct journal *journal,
				struct changes *changes, struct err *e);

/* Whether the reference has a name of the sandbox's own. */
bool ref_is_set_aside(const struct merge *merge, const char *name);
