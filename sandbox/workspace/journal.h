/*
 * A folder's journals: what each write-back or undo has replaced, and what the guard has held. A
 * step is on the disk before it is taken, so however the work ends, its journal covers all of it.
 */
#pragma once

#include "proto/archive/version.h"

#define JOURNALS_SIZE_MAX (4 * GiB) /* for one folder, beside the newest of each kind */
#define JOURNAL_DAYS 30
/* The type of a step that moves a checkout. Its target is "REFERENCE OLD NEW". */
#define JOURNAL_MOVE 0x80

enum journal_kind { JOURNAL_WRITE, JOURNAL_UNDO, JOURNAL_HELD };

/* Opens those of the folder at @path. Unless @creates, it fails with ENOENT if there are none. */
int journals_open(const char *path, bool creates, struct err *e);
/* Opens them into @journals, unless that has been done. Returns them, or -1. */
int journals_open_once(int *journals, const char *path, struct err *e);
/* Their names, newest first, each with a NUL. */
void journals_list(int journals, enum journal_kind kind, struct buffer *names);
/* Removes what is too old, of any folder, and then the oldest while this one has too much. */
void journals_trim(int journals);

struct journal {
	int dir; /* borrowed */
	enum journal_kind kind;
	int fd; /* from its first step on */
	char *name;
	off_t end;
	bool has_unsynced;
};

#define JOURNAL_INIT(dir, kind) { dir, kind, -1 }

/*
 * These set errno on failure. The first says that @path is about to become @next. The second keeps
 * @entry, with its content from @from, in place of what the host has.
 */
must_check int journal_note(struct journal *journal, struct tree *host, const char *path,
			    struct version next);
must_check int journal_add(struct journal *journal, const struct archive_entry *entry, int from,
			   struct version next);
must_check int journal_sync(struct journal *journal);
/* Until this, the next journal of its kind adds to it, so that one undo reverses both. */
void journal_finish(struct journal *journal);
void journal_close(struct journal *journal);
#define scoped_journal scoped(journal_close) struct journal

struct journal_steps {
	int fd;
	struct index olds;   /* in the order of the steps */
	struct buffer nexts; /* a struct version for each */
	off_t end;	     /* of the last whole step */
};

#define JOURNAL_STEPS_INIT { .fd = -1 }

/* Without @hashes it is quick, and the items have no hash. */
must_check int journal_read(struct journal_steps *steps, int journals, const char *name,
			    bool hashes, struct err *e);
void journal_steps_free(struct journal_steps *steps);
#define scoped_journal_steps scoped(journal_steps_free) struct journal_steps

static inline struct version journal_next(const struct journal_steps *steps, size_t at)
{
	return ((const struct version *)steps->nexts.bytes)[at];
}
