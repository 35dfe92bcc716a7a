/*
 * Shares a file of the store among any number of folders, though ext4 allows it 65,000 links. A
 * file at that limit gets one copy in the store's copies/, which takes the further links.
 */
#pragma once

#include "sandbox/store.h"

/* Whether the file, or a copy that stands in for it, has another link. */
bool hard_link_is_shared(int dir, const char *name);
/* Removes the copies that nothing uses. */
must_check int hard_links_prune(struct err *e);
