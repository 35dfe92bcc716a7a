#include "service/fleet/bucket/file_cache.h"

#define UNUSED_TTL_S (24 * 3600)

static int cache = -1;

int file_cache_open(struct err *e)
{
	cache = store_open(SERVICE_DIR "/cache", e);
	return cache < 0 ? -1 : 0;
}

char *file_cache_find(const struct stat *st)
{
	scoped_listing *listing = listing_open(cache, ".");
	struct stat cached;

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		if (entry->d_ino == st->st_ino && fstatat(cache, entry->d_name, &cached, 0) == 0 &&
		    cached.st_ino == st->st_ino && cached.st_dev == st->st_dev)
			return xstrdup(entry->d_name);
	}
	return NULL;
}

bool file_cache_link(const char *hash, int dir, const char *name)
{
	return hard_link(cache, hash, dir, name) == 0;
}

void file_cache_add(const char *hash, int dir, const char *name)
{
	(void)!linkat(dir, name, cache, hash, AT_SYMLINK_FOLLOW);
}

void file_cache_remove(const char *hash)
{
	unlinkat(cache, hash, 0);
}

/* Losing a link sets a file's ctime. */
void file_cache_sweep(void)
{
	scoped_listing *listing = listing_open(cache, ".");
	struct stat st;

	for (const char *name; (name = listing_next(listing));) {
		if (fstatat(cache, name, &st, 0) == 0 && st.st_nlink == 1 &&
		    st.st_ctime + UNUSED_TTL_S < now_ms() / 1000)
			unlinkat(cache, name, 0);
	}
}
