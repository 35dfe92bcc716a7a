/* The files and folders in which two commits differ. */
#pragma once

#include "sandbox/workspace/git/command.h"

/* The flags of an item of a difference: Git's mode in each commit, or 0. */
#define DIFFERENCE_OLD_MODE(item) ((mode_t)((item)->flags >> 16))
#define DIFFERENCE_NEW_MODE(item) ((mode_t)((item)->flags & 0xffff))

/* Either commit may be NULL. Each path begins with @top, the work tree's path in the workspace. */
must_check int difference_read(const struct repository *repository, const char *top,
			       const char *old, const char *new, struct index *difference,
			       struct err *e);
