#include "sandbox/store/workspace_cache.h"

#include <fcntl.h>
#include <sodium.h>

#include <sys/stat.h>

#include "base/fd.h"

#define BASIS "basis"
#define KEPT_MAX 8
#define TTL_S (30 * 24 * 3600)

static int open_parent(void)
{
	scoped_heap char *path = store_path(STORE_WORKSPACE_CACHES);

	return path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
}

void workspace_cache_name(struct workspace_cache *cache, const struct buffer *key)
{
	uint64_t digest[crypto_generichash_BYTES / sizeof(uint64_t)];

	crypto_generichash((uint8_t *)digest, sizeof(digest), key->bytes, key->len, NULL, 0);
	staging_name(cache->name, digest[0]);
}

void workspace_cache_hold(struct workspace_cache *cache)
{
	scoped_fd parent = open_parent();

	fd_drop(&cache->dir);
	cache->dir = store_dir_hold(parent, cache->name);
	futimens(cache->dir, NULL);
}

int workspace_cache_load(const struct workspace_cache *cache, struct record *saved)
{
	scoped_buffer basis = { 0 };

	if (file_read_at(cache->dir, BASIS, sizeof(cache->basis), &basis) < 0 ||
	    basis.len != sizeof(cache->basis) || memcmp(basis.bytes, &cache->basis, basis.len) != 0)
		return -1;
	saved->dir = fcntl(cache->dir, F_DUPFD_CLOEXEC, 0);
	return record_load(saved, &(struct err){ 0 });
}

bool workspace_cache_is_stored(const struct workspace_cache *cache)
{
	scoped_fd parent = open_parent();

	return dir_has_name(cache->dir, parent, cache->name);
}

void workspace_cache_discard(struct workspace_cache *cache)
{
	scoped_fd parent = open_parent();
	const bool is_stored = workspace_cache_is_stored(cache);

	fd_drop(&cache->dir);
	if (is_stored)
		(void)!store_dir_remove(parent, cache->name, &(struct err){ 0 });
}

/* Removes the oldest cache if it has expired or there are too many, and returns whether it did. */
static bool remove_oldest(int parent)
{
	scoped_listing *listing = listing_open(parent, ".");
	scoped_heap char *oldest = NULL;
	uint64_t oldest_ns = UINT64_MAX;
	size_t count = 0;
	struct stat st;

	for (const char *name; (name = listing_next(listing)); count++) {
		if (fstatat(parent, name, &st, 0) < 0 || from_timespec(st.st_mtim) >= oldest_ns)
			continue;
		free(oldest);
		oldest = xstrdup(name);
		oldest_ns = from_timespec(st.st_mtim);
	}
	return oldest && (count > KEPT_MAX || oldest_ns + TTL_S * NS_PER_S < realtime_ns()) &&
	       store_dir_remove(parent, oldest, &(struct err){ 0 }) == 0;
}

/* A file that a crash took from the cache would look like a change of the guest's. */
static int sync_files(int dir)
{
	scoped_listing *listing = listing_open(dir, ".");

	for (const char *name; (name = listing_next(listing));) {
		scoped_fd fd = openat(dir, name, O_RDONLY | O_CLOEXEC);

		if (fd < 0 || fsync(fd) < 0)
			return -1;
	}
	return 0;
}

bool workspace_cache_can_be_erased(void)
{
	scoped_fd trial = store_temporary_file(&(struct err){ 0 });

	return trial >= 0 && fd_punch_hole(trial, 0, 4 * KiB) == 0;
}

static int drop_memory(const struct staging *staging, struct err *e)
{
	scoped_record saved = { .dir = fcntl(staging->dir, F_DUPFD_CLOEXEC, 0) };

	if (record_load(&saved, e) < 0)
		return -1;
	if (json_object_get(saved.json, RECORD_IS_UNSYNCED))
		return fail(e, "the guest has not synced its disk");
	saved.memories.count = 0;
	if (record_save(&saved, IN_CACHE, e) < 0)
		return -1;
	record_remove_strays(&saved);
	return 0;
}

int workspace_cache_commit(const struct workspace_cache *cache, struct staging *staging,
			   struct err *e)
{
	scoped_fd parent = store_open(STORE_WORKSPACE_CACHES, e);

	if (parent < 0 || (!cache->has_memory && drop_memory(staging, e) < 0))
		return -1;
	if (file_create(staging->dir, BASIS, &cache->basis, sizeof(cache->basis)) < 0 ||
	    sync_files(staging->dir) < 0)
		return fail_errno(e, "write to the store");
	if (staging_commit(staging, parent, cache->name, e) < 0)
		return -1;
	while (remove_oldest(parent))
		;
	return 0;
}
