/*
 * The descriptors of the files that the guest has open: at most one for each, and a bounded number
 * in all. A file that still has its name is opened again whenever it is needed.
 */
#pragma once

#include "fs/nodes.h"

void descriptors_open(void);
void descriptors_close(void);

/* Returns a borrowed descriptor of a regular file or a folder, once the guard allows that access.
 */
must_check int descriptors_get(struct node *node, bool writes);
/* The same, if the caller has the file as the O_PATH descriptor @found. */
must_check int descriptors_get_from(struct node *node, int found, const struct stat *st,
				    bool writes);
/* Returns the descriptor if there is one, or -1. */
int descriptors_peek(const struct node *node);
/* Returns a descriptor of the caller's own for any node, and its attributes. */
must_check int descriptors_find(struct node *node, struct stat *st);
/* Takes @fd, in place of any that the node has. */
must_check int descriptors_put(struct node *node, int fd, bool is_writable);
void descriptors_drop(struct node *node);

/* For a file that has lost its name, which only its descriptor now keeps. */
void descriptors_note_unnamed(struct node *node);
bool descriptors_are_last_way_to(const struct node *node);

/* Returns the next node that has a descriptor, or NULL. Begin with *@cursor at 0. */
struct node *descriptors_next(size_t *cursor);
