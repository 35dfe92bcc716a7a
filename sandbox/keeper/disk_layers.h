/* A record's disk, opened, and the changes to its chain of layers. */
#pragma once

#include <sys/stat.h>

#include "sandbox/keeper/vm_requests.h"

#define DISK_INIT { .base = -1 }

/* Only the top layer is writable. Close the disk whatever the result. */
must_check int disk_open_chain(struct vm_disk *disk, const struct record *record, struct err *e);
void disk_close_chain(struct vm_disk *disk);
#define scoped_disk scoped(disk_close_chain) struct vm_disk

bool disk_top_is_blank(const struct record *record);
struct stat disk_stat_top(const struct record *record);

/* These make a file, and change @record only in memory. */
must_check int disk_add_top(struct record *record, struct err *e);
/* Adds one if another folder has a link to the top layer. */
must_check int disk_unshare_top(struct record *record, struct err *e);
/* Merges some layers if there are many. Returns 1 if it did. */
must_check int disk_shorten(struct record *record, struct err *e);
