/*
 * A workspace cache is a sandbox that was saved with a large workspace in it, before its first
 * command. The next sandbox for that folder starts from the cache.
 *
 * A deleted file can be erased from a disk, but not from a guest's memory. So a cache is only a
 * disk, which is booted, unless a template's commands have left something in the memory.
 */
#pragma once

#include "sandbox/store/record.h"
#include "sandbox/store/staging.h"

struct workspace_cache {
	char name[STAGING_NAME_SIZE];
	int dir; /* held while the store has a cache that can be used; or -1 */
	/* sandbox_create() sets these two. */
	uint64_t basis; /* identifies the snapshot that the cache was made from */
	bool has_memory;
};

/* Names the cache by a hash of @key, since that has the values of secrets. */
void workspace_cache_name(struct workspace_cache *cache, const struct buffer *key);
void workspace_cache_hold(struct workspace_cache *cache);
/* Fails if the stored cache has another basis. */
must_check int workspace_cache_load(const struct workspace_cache *cache, struct record *saved);
bool workspace_cache_is_stored(const struct workspace_cache *cache);
/* Closes the cache, and removes it from the store. */
void workspace_cache_discard(struct workspace_cache *cache);

/* Whether the store's file system lets a guest's discards take effect. */
bool workspace_cache_can_be_erased(void);
/* @staging has a saved sandbox. It replaces this cache, and may evict the least recently used. */
must_check int workspace_cache_commit(const struct workspace_cache *cache, struct staging *staging,
				      struct err *e);
