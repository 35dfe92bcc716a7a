/* What the guest is told of a file, and for how long it may rely on that. */
#pragma once

#include "fs/host_files.h"

/* Changes with a file's content, mode, owner and names. */
uint64_t attributes_stamp(const struct stat *st);
/* Before a change of the guest's own, whose stamp would hide an earlier one of the host's. */
void attributes_note_host_change(struct node *node, const struct stat *st);
/* After a change of the guest's own, of which its caches know. */
void attributes_note_own_change(struct node *node, int fd);

/* These note that the guest now has @st. The second counts a lookup. */
int attributes_reply(struct node *node, int fd, const struct stat *st, struct fuse_attr_out *out);
int attributes_reply_entry(struct node *node, int fd, const struct stat *st,
			   struct fuse_entry_out *out);

/* Clears the set-uid bit of a file in a volume. A live file has the host's kernel to do that. */
void attributes_drop_privileges(const struct node *node, int fd);
