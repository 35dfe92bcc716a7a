/* Stores the versions that the guard has kept out of a folder, in that folder's journals. */
#pragma once

#include "sandbox/workspace/journal.h"
#include "sandbox/workspace/merge.h"

/* Stores the guest's version of @file, and lists it. Sets errno on failure. */
must_check int withheld_save(struct journal *journal, const struct file *file, struct blob blob,
			     struct changes *changes);
/* Calls @show with the latest version of each path in the folder @root that the host lacks. */
must_check int withheld_show(const char *root, preview_fn *show, void *context, struct err *e);
/* Writes those that the absolute @paths name, as a write-back that can be undone. */
must_check int withheld_apply(const char *root, const struct index *paths, struct changes *changes,
			      struct err *e);
/* After that, whether @paths have named this one. */
bool withheld_is_named(const struct index *paths, const char *root, const char *path);
