/*
 * Git's files cannot be merged one by one once the host has used the repository too, or if it lies
 * outside the workspace. The guest's commits then come back through Git.
 */
#pragma once

#include "sandbox/merge.h"

/* For a struct merge_request's settle. */
must_check int git_return(const struct merge_request *request, struct tree *host,
			  struct index *arrived, struct err *e);
