/* Opening and closing. An open is where the guest catches up with the host. */
#pragma once

#include "fs/request.h"

/* Counts an open of the node, and returns the reply's length. */
int open_reply(struct node *node, uint32_t flags, struct fuse_open_out *out);
