/*
 * What a write-back replaces or deletes, kept so that it can be undone. Each step is written before
 * it is taken, so however the write-back ends, the journal covers all that it has done.
 */
#pragma once

#include "sandbox/merge.h"
#include "sandbox/version.h"

#define JOURNAL_VERSION 1

struct journal {
	int folder; /* borrowed */
	const char *name;
	int fd; /* from its first step on */
	off_t end;
};

#define JOURNAL_INIT(folder, name) { folder, name, -1 }

/* @path is about to become @next. Sets errno on failure. */
must_check int journal_note(struct journal *journal, struct tree *host, const char *path,
			    struct version next);
must_check int journal_sync(const struct journal *journal);
/* Until this, the next write-back adds to the journal, so that one undo reverses both. */
void journal_finish(int folder, const char *name);
void journal_close(struct journal *journal);
#define scoped_journal scoped(journal_close) struct journal

/*
 * Reverses the steps. What has changed since stays, with the old version beside it. The undoing
 * then becomes the journal. Fails with ENOENT if there is none.
 */
must_check int journal_undo(int folder, const char *name, struct tree *host, const char *suffix,
			    struct change_listener listener, struct err *e);
