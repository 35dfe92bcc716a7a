/*
 * A workspace cache is a sandbox that was saved with a large workspace in it, before its first
 * command. The next sandbox for that folder starts from it. It is only a cache.
 *
 * A deleted file can be erased from a disk, and not from a guest's memory. So a workspace cache is
 * only a disk, and is booted, unless a template's commands have left something in the memory.
 */
#pragma once

#include "sandbox/store/record.h"
#include "sandbox/store/staging.h"

struct workspace_cache {
	char name[STAGING_NAME_SIZE];
	int dir; /* held, while there is one that can be used */
	/* sandbox_create() sets these two. */
	uint64_t basis; /* identifies all else that it is made of */
	bool has_memory;
	/* sandbox_create() calls this after its waits, in which another run may have saved one. */
	void (*find)(struct workspace_cache *cache, struct vm_size size);
};

#define WORKSPACE_CACHE_INIT { .dir = -1 }

/* @subject says what it is for. */
void workspace_cache_name(struct workspace_cache *cache, const struct buffer *subject);
void workspace_cache_hold(struct workspace_cache *cache);
/* Fails if it has another basis. */
must_check int workspace_cache_load(const struct workspace_cache *cache, struct record *saved);
bool workspace_cache_is_stored(const struct workspace_cache *cache);
/* Also takes it out of the store. */
void workspace_cache_discard(struct workspace_cache *cache);

/* Whether the store's file system lets a guest's discards take effect. */
bool workspace_cache_can_be_erased(void);
/* The draft has a saved sandbox. It replaces the last, and perhaps the longest unused. */
must_check int workspace_cache_commit(const struct workspace_cache *cache, struct staging *staging,
				      struct err *e);
