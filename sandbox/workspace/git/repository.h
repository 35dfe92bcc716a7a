/* Finds the repositories that the host has in and around a workspace. */
#pragma once

#include "proto/archive/archive.h"
#include "proto/guard_rules.h"

#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

struct repository {
	char *work_tree;    /* absolute, as the next three are */
	char *own, *common; /* its Git folders, which differ only for a linked work tree */
	char *quarantine;   /* objects that Git sees beside the repository's own; or NULL */
	struct stat owner;
	uint64_t size_max; /* of what Git may write to a file; or 0 */
};

/*
 * Returns whether @work_tree has a repository. A Git folder outside @top counts only if it names
 * the work tree too, since any file called ".git" could point to it.
 */
bool repository_open(struct repository *repository, const char *work_tree, const char *top);
/* The same for the nearest repository at or above @dir. */
bool repository_open_around(struct repository *repository, const char *dir);
void repository_close(struct repository *repository);
#define scoped_repository scoped(repository_close) struct repository

/* Whether the work tree's own Git folder has @name. */
bool repository_has(const struct repository *repository, const char *name);
/* Whether a merge, a rebase or the like is under way. */
bool repository_is_busy(const struct repository *repository);
/* The names in a Git folder that show this. The list ends with NULL. */
extern const char *const repository_busy_files[];

/* Makes a folder in @parent that the repository's Git can write to; or returns NULL. */
char *repository_make_scratch(const struct repository *repository, const char *parent,
			      struct err *e);
void scratch_remove(char **scratch);
#define scoped_scratch scoped(scratch_remove) char

/* The path that a file such as "commondir" has after @prefix; or NULL. */
char *git_read_pointer(const char *dir, const char *name, const char *prefix);
bool is_git_object(const char *path);
