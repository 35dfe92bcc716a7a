/* Adds and merges the layers of a sandbox's disk. */
#pragma once

#include "sandbox/store/record.h"

/* Level 0 is the lowest. */
int disk_open_layer(const struct record *record, size_t level, int access, struct err *e);
bool disk_top_is_blank(const struct record *record);

/* These make a file, and change @record only in memory. */
must_check int disk_add_top(struct record *record, struct err *e);
/* Adds a layer if another folder has a link to the top one. */
must_check int disk_unshare_top(struct record *record, struct err *e);
/* Merges some layers if there are many. Returns 1 if it did. */
must_check int disk_shorten(struct record *record, struct err *e);
