/* Sends the host's changes to a running sandbox, after a merge has seen the guest's. */
#pragma once

#include "sandbox/workspace/handle.h"

enum update_result { UPDATE_FAILED = -1, UPDATE_NOT_NEEDED, UPDATE_DONE, UPDATE_OVERTAKEN };

/*
 * A path is left alone if the guest has changed it since, and the next merge deals with that. If it
 * has used Git since, the update is overtaken, and nothing is changed.
 */
must_check enum update_result update_guest(struct workspace *workspace, struct record *record,
					   struct merge *merge, const struct sync_options *how,
					   struct err *e);
