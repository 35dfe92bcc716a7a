/* Checks a guest's Git objects in a quarantine, and then adds them to the host's repository. */
#pragma once

#include "sandbox/workspace/git/plan_commits.h"

/*
 * Git computes their names afresh, so none can stand in for another. Until the import, the
 * checkout's calls see them, and nothing else does.
 */
must_check int git_objects_check(struct merge *merge, struct checkout *checkout, struct err *e);
must_check int git_objects_import(struct checkout *checkout, struct err *e);
