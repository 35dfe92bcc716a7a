/* What a start has changed on the host, so that one that fails can take it all back. */
#pragma once

#include "jailer/dir.h"

/* A zeroed one is empty. */
struct journal {
	struct change *newest;
};

void journal_made_file(struct journal *journal, const struct dir *dir, const char *name);
void journal_made_dir(struct journal *journal, const struct dir *parent, const char *name);
/* The folder's owner and mode are about to change from those in @before. */
void journal_handed_over(struct journal *journal, const struct dir *dir, const struct stat *before);
/* Moves a file out of the way. A roll-back returns it, and a commit removes it. */
must_check int journal_set_aside(struct journal *journal, const struct dir *dir, const char *name,
				 struct err *e);

/* These two do all that they can, and warn of the rest. */
void journal_commit(const struct journal *journal);
void journal_roll_back(const struct journal *journal);
