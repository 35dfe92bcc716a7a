/* Takes a workspace into a new sandbox: all of it, or what has changed since its workspace cache.
 */
#pragma once

#include "sandbox/workspace/handle.h"

/* Before the sandbox is made. @user is as for the command, and may be NULL. */
void upload_prepare(struct workspace *workspace, struct sandbox_spec *spec, const char *user);
/* @user, or root for NULL, owns the copy. What is withheld is added to @changes. */
must_check int upload_send(struct workspace *workspace, struct record *record, const char *user,
			   struct changes *changes, struct err *e);
