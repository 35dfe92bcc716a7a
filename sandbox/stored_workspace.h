/*
 * The workspace of a sandbox that lasts. Its description names the folder, and a file beside that
 * has what both sides had at the last sync. Changes that wait for review are a parcel there.
 */
#pragma once

#include "sandbox/preview.h"
#include "sandbox/workspace.h"

/* Of the workspace; or NULL. */
const char *stored_workspace_path(const struct record *record);

/* Once it has been sent to a sandbox whose spec described it. */
must_check int stored_workspace_attach(const struct workspace *workspace, struct record *record,
				       struct err *e);
/* No other process syncs this sandbox until the workspace is closed. */
must_check int stored_workspace_open(struct workspace *workspace, const struct record *record,
				     struct err *e);

must_check int stored_workspace_sync(struct workspace *workspace, struct record *record,
				     const struct homecoming *how, struct err *e);

/* Fetches the changes for review, in place of any that wait. Returns how many there are. */
must_check ssize_t stored_workspace_fetch(struct workspace *workspace, struct record *record,
					  const struct homecoming *how, struct err *e);
bool stored_workspace_awaits_review(const struct record *record);
/* Returns the parcel that waits. */
int stored_workspace_open_review(const struct record *record, struct err *e);
must_check int stored_workspace_apply(struct workspace *workspace, const struct record *record,
				      struct change_listener listener, struct err *e);

/* What an undo takes out of the folder does not come back with the next sync. */
void stored_workspace_note_undo(const struct record *record);
/* Fails if removing the sandbox would lose changes, or if that cannot be told. */
must_check int stored_workspace_check_returned(struct record *record, struct err *e);
