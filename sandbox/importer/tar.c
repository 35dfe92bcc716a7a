#include "sandbox/importer/tar.h"

#include <string.h>

#include "sandbox/importer/progress.h"

#define RECORD_SIZE 512

static int fail_damaged(const char *cause, struct err *e)
{
	return fail(e, "the archive is damaged, or is not tar (%s); get a new copy",
		    cause ?: "cut short");
}

static int fill_buffer(struct tar *tar)
{
	int got = gzread(tar->gzip, tar->buffer, sizeof(tar->buffer)), status;

	gzerror(tar->gzip, &status);
	if (status != Z_OK) {
		tar->has_failed = true;
		if (status == Z_ERRNO)
			return fail_errno(&tar->failure, "read the archive");
		return fail_damaged(status == Z_BUF_ERROR ? NULL : "bad gzip data", &tar->failure);
	}

	const z_off_t offset = gzoffset(tar->gzip); /* -1 on a pipe */
	progress_advance(offset < 0 ? got : offset - tar->offset);
	tar->offset = offset;
	return got;
}

static la_ssize_t read_gzip(struct archive *unused, void *context, const void **bytes)
{
	struct tar *tar = context;
	const int len = tar->unread ?: fill_buffer(tar);

	tar->unread = 0;
	*bytes = tar->buffer;
	return len;
}

/* Left to itself, libarchive would stack decompressors, and only the last one's output counts. */
static int choose_decompressor(struct tar *tar)
{
	static const struct {
		const char *magic;
		int filter, offset;
	} kinds[] = {
		{ "\x28\xb5\x2f\xfd", ARCHIVE_FILTER_ZSTD },
		{ "\x50\x2a\x4d\x18", ARCHIVE_FILTER_ZSTD }, /* a skippable frame */
		{ "\xfd\x37\x7a\x58", ARCHIVE_FILTER_XZ },
		{ "1AY&SY", ARCHIVE_FILTER_BZIP2, 4 },
	};

	tar->unread = fill_buffer(tar);
	for (size_t i = 0; i < ARRAY_SIZE(kinds) && gzdirect(tar->gzip); i++) {
		if (memcmp(tar->buffer + kinds[i].offset, kinds[i].magic, strlen(kinds[i].magic)) ==
		    0)
			return archive_read_append_filter(tar->decompressor, kinds[i].filter);
	}
	return tar->unread < 0 ? -1 : 0;
}

static la_ssize_t read_plain(struct archive *unused, void *context, const void **bytes)
{
	static const uint8_t padding[3 * RECORD_SIZE];
	struct tar *tar = context;
	la_int64_t offset;
	size_t len = 0;

	if (tar->has_ended)
		return 0;

	const int status = archive_format(tar->decompressor) == ARCHIVE_FORMAT_EMPTY ?
				   ARCHIVE_EOF :
				   archive_read_data_block(tar->decompressor, bytes, &len, &offset);
	if (status == ARCHIVE_EOF) {
		/* Some tools omit the final padding. A digest makes it safe to supply that. */
		tar->has_ended = true;
		*bytes = padding;
		return tar->digest ? sizeof(padding) : 0;
	}
	*tar->size += len;
	if (status == ARCHIVE_OK &&
	    import_check_size(tar->import, *tar->size, &tar->failure) == 0) {
		if (tar->digest)
			hasher_add(&tar->hasher, *bytes, len);
		return (la_ssize_t)len;
	}
	if (status != ARCHIVE_OK && !tar->has_failed)
		(void)fail_damaged(archive_error_string(tar->decompressor), &tar->failure);
	tar->has_failed = true;
	return -1;
}

static int fail_read(const struct tar *tar, struct archive *reader, struct err *e)
{
	if (!tar->has_failed)
		return fail_damaged(archive_error_string(reader), e);
	*e = tar->failure;
	return -1;
}

int tar_fail(const struct tar *tar, struct err *e)
{
	return fail_read(tar, tar->entries, e);
}

int tar_open(struct tar *tar, struct import *import, int fd, const char *digest, uint64_t *size,
	     struct err *e)
{
	struct archive_entry *whole;

	*tar = (struct tar){
		.entries = archive_read_new(),
		.import = import,
		.size = size,
		.gzip = gzdopen(fd, "rb"), /* which passes on what is not gzip */
		.decompressor = archive_read_new(),
		.hasher = hasher_make(digest),
		.digest = digest,
	};
	if (!tar->entries || !tar->gzip || !tar->decompressor)
		return fail_errno(e, "start reading the archive");
	gzbuffer(tar->gzip, sizeof(tar->buffer));
	archive_read_support_format_raw(tar->decompressor);
	archive_read_support_format_empty(tar->decompressor);
	archive_read_support_format_tar(tar->entries);
	if (choose_decompressor(tar) < 0 ||
	    archive_read_open(tar->decompressor, tar, NULL, read_gzip, NULL) < 0 ||
	    archive_read_next_header(tar->decompressor, &whole) < 0)
		return fail_read(tar, tar->decompressor, e);
	if (archive_read_open(tar->entries, tar, NULL, read_plain, NULL) < 0)
		return tar_fail(tar, e);
	return 0;
}

void tar_close(struct tar *tar)
{
	archive_read_free(tar->entries);
	archive_read_free(tar->decompressor);
	gzclose(tar->gzip);
	hasher_drop(&tar->hasher);
}

/* Checksums and the digest also cover what follows the last entry. */
static int finish(struct tar *tar, struct err *e)
{
	const void *ignored;

	/* Nothing but the end marker tells a whole archive from one that stops between entries. */
	if (archive_filter_bytes(tar->entries, 0) == archive_read_header_position(tar->entries))
		return fail_damaged(NULL, e);
	while (!tar->has_ended) {
		if (read_plain(NULL, tar, &ignored) < 0)
			return tar_fail(tar, e);
	}
	return tar->digest ? hasher_verify(&tar->hasher, tar->digest, e) : 0;
}

int tar_next(struct tar *tar, struct archive_entry **entry, struct err *e)
{
	/* libarchive warns of each name that is not ASCII, and passes it on unchanged. */
	const int status = archive_read_next_header(tar->entries, entry);

	if (status == ARCHIVE_OK || status == ARCHIVE_WARN)
		return 1;
	return status == ARCHIVE_EOF ? finish(tar, e) : tar_fail(tar, e);
}
