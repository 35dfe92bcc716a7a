/* A live folder, as a keeper opens it for one question. For a single file, it is the file's folder.
 */
#pragma once

#include "proto/archive/confined_tree.h"
#include "sandbox/mounts/mounts.h"

struct live_folder {
	const struct record *record;
	size_t index; /* of the mount */
	struct mount mount;
	const char *excludes, *includes; /* for archive_excludes() */
	char *root;			 /* its real path */
	struct tree tree;		 /* whose root it owns */
	struct stat owner;
};

#define LIVE_FOLDER_INIT { .tree = TREE_INIT(-1, -1, -1) }

must_check int live_folder_open(struct live_folder *folder, const struct record *record,
				size_t index, struct err *e);
void live_folder_close(struct live_folder *folder);
#define scoped_live_folder scoped(live_folder_close) struct live_folder

/* Fails unless @path, which is a server's word, is in the folder and may be seen by the guest. */
must_check int live_folder_check_path(const struct live_folder *folder, const char *path,
				      struct err *e);
