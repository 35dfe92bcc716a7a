/* Finds the repositories that the host has in and around a workspace. */
#pragma once

#include "proto/archive/archive.h"

struct repository {
	char *work_tree;    /* absolute, as the next three are */
	char *own, *common; /* its folders, which differ only for a linked work tree */
	char *quarantine;   /* objects that Git sees beside the repository's own; or NULL */
	struct stat owner;
	uint64_t size_max; /* of what Git may write to a file; or 0 */
};

/*
 * Whether @work_tree has a repository. One that lies outside the folder @top counts only if it
 * names the work tree too, since any file called ".git" could lay claim to it.
 */
bool repository_open(struct repository *repository, const char *work_tree, const char *top);
/* The same for the nearest one at or above @dir. */
bool repository_open_around(struct repository *repository, const char *dir);
void repository_close(struct repository *repository);
#define scoped_repository scoped(repository_close) struct repository

/* Whether its own folder has @name. */
bool repository_has(const struct repository *repository, const char *name);
/* Whether a merge, a rebase or the like is under way. */
bool repository_is_busy(const struct repository *repository);
/* The names in a repository's folder that show this. They end with NULL. */
extern const char *const repository_busy_marks[];

/* Makes a folder in @parent that its Git can write to; or returns NULL. */
char *repository_make_scratch(const struct repository *repository, const char *parent,
			      struct err *e);
void scratch_remove(char **scratch);
#define scoped_scratch scoped(scratch_remove) char

/* The path that a file such as "commondir" has after @prefix; or NULL. */
char *git_read_pointer(const char *dir, const char *name, const char *prefix);
