/* Reads a tar archive that may be compressed with gzip, zstd, xz or bzip2. */
#pragma once

#include <archive.h>
#include <zlib.h>

#include "sandbox/importer/import.h"

struct tar {
	struct archive *entries;

	struct import *import;
	uint64_t *size; /* counts the decompressed bytes */
	gzFile gzip;	/* zlib's reader checks the CRC, which libarchive's does not */
	struct archive *decompressor;
	struct hasher hasher;
	const char *digest;
	bool has_ended, has_failed;
	struct err failure;
	z_off_t offset;
	int unread; /* of the buffer */
	uint8_t buffer[64 * KiB];
};

/* Takes @fd. @digest is that of the decompressed archive, or NULL. Close whatever the result. */
must_check int tar_open(struct tar *tar, struct import *import, int fd, const char *digest,
			uint64_t *size, struct err *e);
void tar_close(struct tar *tar);
#define scoped_tar scoped(tar_close) struct tar

/* Returns 1 with the next entry, and 0 once the whole archive has been read and verified. */
int tar_next(struct tar *tar, struct archive_entry **entry, struct err *e);

/* Fails with the cause of a failed read from tar->entries. */
int tar_fail(const struct tar *tar, struct err *e);
