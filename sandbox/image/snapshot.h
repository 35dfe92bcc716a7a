/* An image or template is booted once for each size, and kept as a snapshot to clone. */
#pragma once

#include "sandbox/image/base.h"
#include "sandbox/store/record.h"

#define SNAPSHOT_STATE "state" /* one of the files in a snapshot's folder */

void progress_step_done(const struct progress *progress, const char *step);

/* Takes what @size leaves at zero from the template, or else from the defaults. */
struct vm_size snapshot_size(const struct base *base, struct vm_size size);
must_check int snapshot_build(const struct base *base, struct vm_size size,
			      const struct progress *progress, struct err *e);
/*
 * Returns the snapshot's folder, held. Builds it first if it is missing, stale, or the one that
 * @unusable holds, which may be -1.
 */
int snapshot_hold(const struct base *base, struct vm_size size, int unusable,
		  const struct progress *progress, struct err *e);
/* Links a snapshot's files into the record's empty folder, and names them in the record. */
must_check int snapshot_link(const struct base *base, int snapshot, struct record *record,
			     struct err *e);

/* Starts a clone of @saved, and writes the pages that a command's start touches to @dir. */
must_check int snapshot_record_working_set(const struct record *saved, bool is_login, int dir,
					   struct err *e);
