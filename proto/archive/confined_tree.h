/*
 * Reads and writes files beneath a directory. Paths are walked a component at a time and no link is
 * followed, so nothing in the tree or in an archive can lead outside. Failures set errno.
 */
#pragma once

#include "base/buffer.h"
#include "proto/archive/archive.h"

struct tree {
	int root;  /* borrowed */
	uid_t uid; /* of new files; -1 for the caller's */
	gid_t gid;
	struct buffer deferred_modes;
	char *open_path; /* caches the last directory that was walked to */
	int open_dir;
};

#define TREE_INIT(fd, user, group) { .root = (fd), .uid = (user), .gid = (group), .open_dir = -1 }

void tree_close(struct tree *tree);
#define scoped_tree scoped(tree_close) struct tree

/* Returns the parent of @path, borrowed until the next call, and the last component. */
int tree_find(struct tree *tree, const char *path, const char **name);
must_check int tree_stat(struct tree *tree, const char *path, struct stat *st);
bool tree_has(struct tree *tree, const char *path);
/* Opens @path for reading, and does not block on a FIFO. */
int tree_open(struct tree *tree, const char *path);
/* Returns the target, or NULL. */
char *tree_read_link(struct tree *tree, const char *path);
/* Whether @path is a directory that is not empty. */
bool tree_has_content(struct tree *tree, const char *path);

/*
 * Creates @entry, and any missing parents. A file or link appears atomically, replacing any old
 * one. A file's content is read from @from. An existing directory is left as it is.
 */
must_check int tree_put(struct tree *tree, const struct archive_entry *entry, int from);
must_check int tree_remove(struct tree *tree, const char *path, bool is_dir);

/* A directory gets its mode last, since the mode may forbid writing. Defer parents first. */
void tree_defer_mode(struct tree *tree, const struct archive_entry *dir);
must_check int tree_apply_modes(struct tree *tree, struct err *e);
