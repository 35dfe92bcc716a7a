/*
 * Lets a copy of an earlier snapshot take a sandbox's place. Its next sync takes the sandbox's own
 * later edits back out of the folder. The user's edits stay and are sent again, as all commits are.
 */
#pragma once

#include "sandbox/workspace/handle.h"

/* @sent is an object that belongs to one snapshot. Call this after each later sync. */
void rollback_note_sent(json_t *sent, const struct changes *changes);
/* Gives @copy its baseline. */
must_check int rollback_workspace(struct workspace *workspace, const struct record *present,
				  const struct record *copy, json_t *sent, struct err *e);
