/* Gives the guest nodes for the host's files. */
#pragma once

#include "fs/host_files.h"

/* Finds or makes the node of the file @st, which has this name. NULL: the table is full. */
struct node *lookups_enter(struct node *dir, const char *name, const struct stat *st);
/* Puts in @out the entry for a name, unless the guard hides it. @thread may be 0. */
must_check int lookups_reply(struct node *dir, const char *name, uint32_t thread,
			     struct fuse_entry_out *out);
