/* What the subcommands for workspaces share. */
#pragma once

#include "cli/options.h"
#include "sandbox/handle.h"
#include "sandbox/workspace/review.h"
#include "sandbox/workspace/upload.h"

/* Opens any --workspace. */
must_check int sync_take_options(struct workspace *workspace, const struct options *options,
				 struct err *e);
/* For the sandbox's description; or NULL. */
json_t *sync_describe(const struct workspace *workspace, const struct options *options,
		      struct err *e);
/* Sends it, and names what is withheld, also in @report if that is not NULL. */
must_check int sync_send(struct workspace *workspace, struct record *record, const char *user,
			 json_t *report, struct err *e);
void sync_tell_of_review(const struct record *record, size_t count);

/* The ids of the sandboxes whose workspace is @dir. @all is from inventory_list_sandboxes(). */
json_t *sync_list_sandboxes(json_t *all, const char *dir);
/* Opens the only such sandbox. Returns whether there is one, or -1. */
must_check int sync_find_sandbox(struct sandbox **sandbox, json_t *all, const char *dir,
				 bool awaits_review, struct err *e);
/* Lists the changes, and prints @report for --json. Returns an exit status, or -1. */
must_check int sync_conclude(int result, const struct changes *changes, json_t *report,
			     const char *dir, const struct options *options);
