/*
 * Makes each repository of a folder one that stands by itself in the guest, also a submodule's or
 * a linked work tree's. Its references and settings are written afresh from what Git says.
 */
#pragma once

#include "sandbox/workspace/git/refs.h"
#include "sandbox/workspace/scan.h"

#define INDEX_MAX GiB /* of a repository's index file */

/* What Git tracks is no credential. If it has a secret's value, the repository is withheld. */
must_check int git_send_weigh_secrets(struct scan *scan, struct err *e);
/* Adds to @gits what the folders of the repositories in @scan are to hold. */
must_check int git_send_repositories(struct scan *scan, struct scan *gits, struct err *e);

/* Has the file @index pass over the paths that the guest lacks, and those that have a filter. */
must_check int git_send_hide_left_out(const struct scan *scan, const struct repository *repository,
				      const char *path, const char *index, struct err *e);
/* Appends them as a "packed-refs" file has them. */
void git_send_list_refs(const struct refs *refs, bool has_head, struct buffer *to);
