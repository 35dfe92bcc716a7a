/*
 * Puts an archive's entries beneath a folder. A path is walked one name at a time, and no link is
 * followed, so nothing that the tree or the archive holds leads out of it. Failures set errno.
 */
#pragma once

#include "base/buffer.h"
#include "proto/archive/archive.h"

struct tree {
	int root;  /* borrowed */
	uid_t uid; /* of what is made; -1 for the caller's */
	gid_t gid;
	struct buffer due_modes;
	char *open_path; /* the last folder that was walked to */
	int open_dir;
};

#define TREE_INIT(root, uid, gid) { root, uid, gid, .open_dir = -1 }

void tree_close(struct tree *tree);
#define scoped_tree scoped(tree_close) struct tree

/* Returns the folder that holds @path, borrowed until the next call, and its last name. */
int tree_find(struct tree *tree, const char *path, const char **name);
must_check int tree_stat(struct tree *tree, const char *path, struct stat *st);
bool tree_has(struct tree *tree, const char *path);
/* Opens it for reading, and does not wait if it is a FIFO. */
int tree_open(struct tree *tree, const char *path);
/* Returns the target, or NULL. */
char *tree_read_link(struct tree *tree, const char *path);
/* Whether @path is a folder with something in it. */
bool tree_has_content(struct tree *tree, const char *path);

/*
 * Makes @entry at its path, with any missing folders. Each file or link appears whole, in place of
 * any that is there. A file's content is read from @from. A folder that is there stays as it is.
 */
must_check int tree_put(struct tree *tree, const struct archive_entry *entry, int from);
must_check int tree_remove(struct tree *tree, const char *path, bool is_dir);

/* A folder gets its mode last, since that may forbid filling it. Parents come first here. */
void tree_defer_mode(struct tree *tree, const struct archive_entry *dir);
must_check int tree_apply_modes(struct tree *tree, struct err *e);
