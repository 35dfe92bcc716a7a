/*
 * Reaches the host's files. Each path is resolved afresh from its mount's source, and no link is
 * followed, so neither a guest nor a host that moves folders about can lead the server outside.
 */
#pragma once

#include <fcntl.h>

#include "base/fd.h"
#include "fs/nodes.h"

/* A name in a folder, and that folder as an O_PATH descriptor. */
struct place {
	struct node *dir;
	const char *name;
	char *path;
	int dir_fd;
};

#define PLACE_INIT { .dir_fd = -1 }

must_check int place_open(struct place *place, struct node *dir, const char *name);
void place_close(struct place *place);
#define scoped_place scoped(place_close) struct place
/* Returns an O_PATH descriptor of what is there. */
must_check int place_find(const struct place *place, struct stat *st);

/* @flags cannot create a file. Without O_DIRECTORY they must have O_PATH, as it may be a device. */
must_check int host_open(const struct mount *mount, const char *path, int flags);
/* Returns an O_PATH descriptor. */
must_check int host_find(const struct mount *mount, const char *path, struct stat *st);
/* The same, but it fails with ESTALE unless the node's file is still at its path. */
must_check int host_find_node(const struct node *node, struct stat *st);
/* As fstat(), with the owner, mode and type that a volume has stored. */
must_check int host_stat(const struct mount *mount, int fd, struct stat *st);
/* Returns a link's target, or NULL. */
char *host_read_link(const struct mount *mount, int fd);

/* The path of a descriptor, for the calls that take no O_PATH descriptor. It lasts until the next.
 */
const char *own_fd_path(int fd);
/* Opens a regular file or a folder once more. */
must_check int host_reopen(int fd, int flags);

/* Calls @visit for each name in a folder, until that fails. */
typedef int visit_fn(void *context, const char *path, int fd, const struct stat *st);
must_check int host_list(const struct mount *mount, const char *path, visit_fn *visit,
			 void *context);
/* The same for everything beneath it, parents first. */
must_check int host_walk(const struct mount *mount, const char *path, visit_fn *visit,
			 void *context);
