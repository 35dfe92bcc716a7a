/*
 * Caches a node's immutable files that the bucket has too, above all those of templates. Each is a
 * hard link, named by the hash of its list of chunks, so it costs nothing while it is in use.
 */
#pragma once

#include <sys/stat.h>

#include "service/util.h"

/* Until this is called, the cache stays empty. */
must_check int file_cache_open(struct err *e);

/* Returns the cache's name for this inode; or NULL. */
char *file_cache_find(const struct stat *st);
/* Returns whether the cache had the file. */
bool file_cache_link(const char *hash, int dir, const char *name);
void file_cache_add(const char *hash, int dir, const char *name);
void file_cache_remove(const char *hash);
/* Removes what nothing has used for a day. */
void file_cache_sweep(void);
