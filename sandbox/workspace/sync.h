/* Brings a workspace's changes back, and sends the host's. The baseline must have been saved. */
#pragma once

#include "sandbox/workspace/handle.h"
#include "sandbox/workspace/preview.h"
#include "sandbox/workspace/write_back.h"

/* Does both; or only the first if no sync follows, and only the second for a read-only one. */
must_check int workspace_sync(struct workspace *workspace, struct record *record,
			      const struct sync_options *how, struct err *e);
/* Only sends. Returns whether there was anything, or -1. */
must_check int workspace_send_changes(struct workspace *workspace, struct record *record,
				      const struct sync_options *how, struct err *e);

/* After a crash or a stop, what had not reached the guest's disk would look deleted. */
must_check int workspace_sync_disk(struct record *record, const struct sync_options *how,
				   struct err *e);

/* Returns an archive of the guest's changes, for the sync that is to have @number. */
int workspace_fetch(struct workspace *workspace, struct record *record,
		    const struct sync_options *how, uint64_t number, struct err *e);
/* Fetches such a @archive, and returns how many changes a write-back would make of it, or -1. */
must_check ssize_t workspace_count_changes(struct workspace *workspace, struct record *record,
					   const struct sync_options *how, uint64_t number,
					   int *archive, struct err *e);
/* Writes one back that was fetched earlier. */
must_check int workspace_apply(struct workspace *workspace, const struct record *record,
			       int archive, uint64_t number, const struct write_options *options,
			       struct err *e);

/* Puts what is new or changed into the empty @dir instead. */
must_check int workspace_export(struct workspace *workspace, struct record *record,
				const struct sync_options *how, int dir, struct err *e);
/* Brings any folder out into a new one, as if it had been sent empty, and kills nothing. */
must_check int workspace_copy_out(struct record *record, const char *guest_path,
				  const char *host_path, struct changes *changes, struct err *e);
