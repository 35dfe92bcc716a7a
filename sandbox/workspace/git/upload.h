/*
 * Gives the guest a standalone copy of each repository in a folder, even of a submodule or a linked
 * work tree. Its references and config are written afresh from what Git reports.
 */
#pragma once

#include "sandbox/workspace/git/refs.h"
#include "sandbox/workspace/scan.h"

#define INDEX_MAX GiB /* of a repository's index file */

/* A tracked file is no credential. If Git has a secret's value, the repository is withheld. */
must_check int git_check_tracked_secrets(struct scan *scan, struct err *e);
/* Adds to @git_files what the Git folders of the repositories in @scan are to hold. */
must_check int git_upload_repositories(struct scan *scan, struct scan *git_files, struct err *e);
/*
 * Sets skip-worktree, in the index file at @index, on each path that the guest lacks or that has a
 * filter. Then reads that file into @to.
 */
must_check int git_hide_left_out(const struct scan *scan, const struct repository *repository,
				 const char *top, const char *index, struct buffer *to,
				 struct err *e);
