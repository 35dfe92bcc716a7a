/* Gives the commits that a guest has made a place among the host's branches. */
#pragma once

#include "sandbox/git_repository.h"
#include "sandbox/merge.h"

/* A set of references is an index, with an object's name as each one's target. */
#define GIT_HEAD "HEAD"

/* Those of the guest's that may have moved: branches, the stash, and a detached HEAD. */
must_check int git_branches_find_tips(const struct merge_request *request,
				      const struct index *arrived, struct index *tips,
				      struct err *e);
must_check int git_branches_list(const struct repository *repository, struct index *known,
				 struct err *e);
/* The one that the guest has checked out; or NULL. */
const struct item *git_branches_current(const struct merge_request *request,
					const struct index *arrived, const struct index *tips);

/* If it has just checked out one that has not moved, the commit that the host has for that. */
const char *git_branches_switched_to(const struct merge_request *request,
				     const struct index *arrived, const struct index *known);

/* The objects must be in the repository. No branch of the host's moves, except forward. */
must_check int git_branches_update(const struct repository *repository,
				   const struct merge_request *request, struct index *tips,
				   const struct item *current, const struct index *known,
				   struct err *e);
