/* Records what a start changes on the host, so that a failed start can be rolled back. */
#pragma once

#include "jailer/dir.h"

/* A zeroed log is empty. */
struct undo_log {
	struct change *newest;
};

struct change {
	struct change *older;
	enum change_kind { MADE_FILE, MADE_DIR, SET_ASIDE, CHANGED_OWNER } kind;
	struct dir dir;
	const char *name;
	struct stat before; /* for CHANGED_OWNER: the caller puts the old owner and mode here */
};

struct change *undo_log_add(struct undo_log *undo, enum change_kind kind, const struct dir *dir,
			    const char *name);
/* Moves a file out of the way. A roll-back returns it, and a commit removes it. */
must_check int undo_log_set_aside(struct undo_log *undo, const struct dir *dir, const char *name,
				  struct err *e);

/* These two do all that they can, and warn of the rest. */
void undo_log_commit(const struct undo_log *undo);
void undo_log_roll_back(const struct undo_log *undo);
