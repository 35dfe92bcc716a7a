/* Reads a repository's objects, the files of a commit, and the difference between two commits. */
#pragma once

#include "sandbox/workspace/git/command.h"

struct git_object {
	enum archive_type type; /* a file, a folder, or ABSENT */
	struct blob blob;
};

/* Returns an array with the object that each line of @names names. @owner gets their file. */
struct git_object *git_read_objects(const struct repository *repository, const struct buffer *names,
				    struct blobs *owner, struct err *e);
/* The same for the @paths, each with a NUL, of @commit, which may be NULL. */
struct git_object *git_read_paths(const struct repository *repository, const char *commit,
				  const struct buffer *paths, struct blobs *owner, struct err *e);
/* Adds the line for @path in @tree, which is a commit, or ":0" for the index. */
void git_name_path(struct buffer *names, const char *tree, const char *path);

/* The flags of an item of a difference: Git's mode in each commit, or 0. */
#define DIFFERENCE_OLD_MODE(item) ((mode_t)((item)->flags >> 16))
#define DIFFERENCE_NEW_MODE(item) ((mode_t)((item)->flags & 0xffff))

/* Either commit may be NULL. Each path begins with @top, the work tree's path in the workspace. */
must_check int difference_read(const struct repository *repository, const char *top,
			       const char *old, const char *new, struct index *difference,
			       struct err *e);
