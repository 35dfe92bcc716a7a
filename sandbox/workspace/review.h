/*
 * The workspace of a sandbox that lasts. Its description names the folder, and files beside that
 * have the baseline and its blobs. Changes that wait for review are an archive there.
 */
#pragma once

#include "sandbox/workspace/sync.h"

/* Of the workspace; or NULL. */
const char *stored_workspace_path(const struct record *record);

/* No other process syncs this sandbox until the workspace is closed. */
must_check int stored_workspace_open(struct workspace *workspace, const struct record *record,
				     struct err *e);

must_check int stored_workspace_sync(struct workspace *workspace, struct record *record,
				     const struct sync_options *how, struct err *e);

/* Fetches the changes for review, in place of any that wait. Returns how many there are. */
must_check ssize_t stored_workspace_fetch(struct workspace *workspace, struct record *record,
					  const struct sync_options *how, struct err *e);
bool stored_workspace_awaits_review(const struct record *record);
must_check int stored_workspace_preview(struct workspace *workspace, const struct record *record,
					preview_fn *show, void *context, struct err *e);
must_check int stored_workspace_apply(struct workspace *workspace, const struct record *record,
				      const struct write_options *options, struct err *e);

/* An undo may take the only copy of its work out of the folder. */
void stored_workspace_note_undo(const struct record *record);
/* Fails if removing the sandbox would lose changes, or if that cannot be told. */
must_check int stored_workspace_check_returned(struct record *record, struct err *e);
/* After a sync has failed with @e: keeps the sandbox, and says in @e how to get the changes. */
bool stored_workspace_keep_sandbox(struct sandbox *sandbox, struct err *e);
