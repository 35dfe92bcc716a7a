/* Goes back through a folder's write-backs, and forward again. */
#pragma once

#include "base/err.h"
#include "sandbox/workspace/change_list.h"

/*
 * Reverses the last write-back that has not been undone, or with @redoes the last undo. What has
 * changed since stays, with the old version beside it.
 */
must_check int undo_last(int dir, const char *path, bool redoes, struct changes *changes,
			 struct err *e);
/* The write-backs, newest first: each one's "time", "change_count" and first "paths"; or NULL. */
json_t *undo_list(const char *path, struct err *e);
