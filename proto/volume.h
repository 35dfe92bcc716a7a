/* A volume's usage file, which all servers of the volume map. docs/formats.md describes it. */
#pragma once

#include "base/util.h"

#define VOLUME_MAGIC "WICKVOLU"
#define VOLUME_VERSION 1
#define VOLUME_BLOCK (4 * KiB)

/* Each of these bytes of the file takes a lock of its own, with F_OFD_SETLK. */
enum volume_lock {
	VOLUME_LOCK_IN_USE,  /* shared by the keepers */
	VOLUME_LOCK_WRITERS, /* shared by the servers that have counted themselves in */
	VOLUME_LOCK_CHANGE,  /* exclusive, around each change to the count and to what it counts */
};

struct volume_usage {
	char magic[8];
	uint64_t version;
	uint64_t size_max, used; /* in bytes */
	/* The files are counted afresh after a writer was killed, and after the host's next boot.
	 */
	uint64_t writers, boot_id;
};

/* What a name, or a file's content, counts for. Holes count too, since they can be filled. */
static inline uint64_t volume_cost(uint64_t size)
{
	return ALIGN_UP(size, VOLUME_BLOCK);
}
