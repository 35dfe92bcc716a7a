/* The versions that the guard has kept out of a folder. They last as long as its journals. */
#pragma once

#include "sandbox/workspace/change_list.h"
#include "sandbox/workspace/journal.h"
#include "sandbox/workspace/merge.h"

/* Keeps the guest's version of @file, and lists it. Sets errno on failure. */
must_check int held_keep(struct journal *journal, const struct file *file, struct blob blob,
			 struct changes *changes);

/* Calls @show with the latest version of each path that differs from the host's. */
must_check int held_show(int dir, const char *path, preview_fn *show, void *context, struct err *e);
/* Writes those that @wants, as a write-back that can be undone. */
must_check int held_take(int dir, const char *path, bool (*wants)(void *context, const char *path),
			 void *context, struct changes *changes, struct err *e);
