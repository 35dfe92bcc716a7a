/* What the subcommands for workspaces share. */
#pragma once

#include "cli/options.h"
#include "sandbox/sending.h"
#include "sandbox/stored_workspace.h"

/* Without @id, it is the sandbox whose workspace is the present folder. */
must_check int sync_open(struct sandbox *sandbox, struct workspace *workspace, const char *id,
			 bool awaits_review, struct err *e);
/* After a crash or a stop, what had not reached the guest's disk would look deleted. */
must_check int sync_guests_disk(struct record *record, const struct homecoming *how, struct err *e);
void sync_tell_of_review(const struct record *record, size_t count);

/* Opens any --workspace. If it is to be remembered, gives its @description too. */
must_check int sync_take_options(struct workspace *workspace, const struct options *options,
				 json_t **description, struct err *e);
/* Sends it, and warns of credentials. */
must_check int sync_send(struct workspace *workspace, struct record *record, const char *user,
			 struct err *e);
