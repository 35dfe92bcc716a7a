/*
 * A folder's journals have what each write-back or undo has replaced, and what the guard has
 * withheld. An entry reaches the disk before its change is made, so a crash leaves none uncovered.
 */
#pragma once

#include "sandbox/workspace/blobs.h"

/* The type of an entry that moves a checkout. Its target is "REFERENCE OLD NEW". */
#define JOURNAL_MOVE 0x80

enum journal_kind { JOURNAL_WRITE, JOURNAL_UNDO, JOURNAL_WITHHELD };

/* Opens the journals of the folder at @path. Unless it @creates, it may fail with ENOENT. */
int journals_open(const char *path, bool creates, struct err *e);
/* The same without creating, after taking the folder's lock into @lock. */
int journals_open_locked(const char *path, int *lock, struct err *e);
/* Appends their names, newest first, each with a NUL. */
void journals_list(int journals, enum journal_kind kind, struct buffer *names);
/* Removes the expired journals of any folder, and the oldest of these while they are too large. */
void journals_trim(int journals);

struct journal {
	int dir; /* borrowed */
	enum journal_kind kind;
	int fd; /* from its first entry on */
	char *name;
	off_t end;
	bool has_unsynced;
};

#define JOURNAL_INIT(journals, its_kind) { .dir = (journals), .kind = (its_kind), .fd = -1 }

/* These set errno on failure. The first saves the host's @path, which is about to become @next. */
must_check int journal_back_up(struct journal *journal, struct tree *host, const char *path,
			       struct version next);
/* Saves a @version that the host does not have. */
must_check int journal_add_blob(struct journal *journal, const char *path, struct version version,
				struct blob blob);
/* Adds an entry without content, such as a JOURNAL_MOVE. */
must_check int journal_add_marker(struct journal *journal, uint8_t type, const char *path,
				  const char *target);
must_check int journal_sync(struct journal *journal);
/* Until this, the next journal of its kind adds to it, so that one undo reverses both. */
void journal_finish(struct journal *journal);
void journal_close(struct journal *journal);
#define scoped_journal scoped(journal_close) struct journal

struct journal_entries {
	int fd;
	struct index before; /* what each path was, in the order of the entries */
	struct buffer after; /* what it was to become, as a struct version for each */
	off_t end;	     /* of the last whole entry */
};

#define JOURNAL_ENTRIES_INIT { .fd = -1 }

/* Without @hashes it is quick, and the items have no hash. */
must_check int journal_read(struct journal_entries *entries, int journals, const char *name,
			    bool hashes, struct err *e);
void journal_entries_free(struct journal_entries *entries);
#define scoped_journal_entries scoped(journal_entries_free) struct journal_entries

static inline struct version journal_after(const struct journal_entries *entries,
					   const struct item *before)
{
	return ((struct version *)entries->after.bytes)[before - index_at(&entries->before, 0)];
}
