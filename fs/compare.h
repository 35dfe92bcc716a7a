/*
 * Compares what the guest knows with what the host has, brings the table up to date, and queues the
 * difference. An event only says where to look, since the file may have changed again.
 */
#pragma once

#include "fs/nodes.h"

/* @mask is that of an inotify event for this name, or 0. */
void compare_name(struct node *dir, const char *name, uint32_t mask);
/* Returns false unless it could follow a node from the old name to the new. */
bool compare_move(struct node *dir, const char *name, struct node *new_dir, const char *new_name);
/* For a folder, this also finds its new names. It may free the node. */
void compare_node(struct node *node, bool was_written);
void compare_open_file(struct node *node);
