/* Stamps, which tell whether a file has changed without reading it, and sets of them. */
#include <string.h>
#include <xxhash.h>

#include "proto/archive/archive.h"

uint64_t archive_hash(const char *text)
{
	return XXH64(text, strlen(text), 0);
}

uint64_t archive_stamp(const char *path, const struct stat *st)
{
	const uint64_t metadata[] = { st->st_ino,	  st->st_mode,	       st->st_size,
				      st->st_ctim.tv_sec, st->st_ctim.tv_nsec, st->st_mtim.tv_sec,
				      st->st_mtim.tv_nsec };

	return XXH64(metadata, sizeof(metadata), archive_hash(path));
}

bool archive_stamp_is_sure(const struct stat *st, uint64_t when_ns)
{
	/* The granularity is the kernel's tick, or FAT's where a file system has no fractions. */
	const uint64_t granularity_ns = st->st_ctim.tv_nsec ? 20 * NS_PER_MS : 2 * NS_PER_S;

	return from_timespec(st->st_ctim) + granularity_ns < when_ns;
}

static int compare_hashes(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

void hashes_sort(struct buffer *hashes)
{
	if (hashes->len)
		qsort(hashes->bytes, hashes->len / sizeof(uint64_t), sizeof(uint64_t),
		      compare_hashes);
}

bool hashes_include(const struct buffer *hashes, uint64_t hash)
{
	return hashes->len && bsearch(&hash, hashes->bytes, hashes->len / sizeof(hash),
				      sizeof(hash), compare_hashes);
}
