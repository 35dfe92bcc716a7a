#include "devices/block/disk_base.h"

#include <fcntl.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/fd.h"
#include "base/file.h"

#define PIECE (64 * KiB)

/* A write to a block device changes none of its times, so it has no stamp. */
static uint64_t stamp_of(int fd)
{
	struct statx file;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &file) < 0 ||
	    !S_ISREG(file.stx_mode))
		return 0;

	const uint64_t identity[] = {
		file.stx_ino,		file.stx_size,	       file.stx_mtime.tv_sec,
		file.stx_mtime.tv_nsec, file.stx_btime.tv_sec, file.stx_btime.tv_nsec,
	};
	return XXH64(identity, sizeof(identity), 0) | 1;
}

/* Pieces of zeros count for nothing, so a copy that fills or adds holes has the same digest. */
static int digest_content(int fd, uint64_t size, uint64_t *digest, struct err *e)
{
	scoped_heap uint8_t *piece = xzalloc(PIECE);

	*digest = size;
	for (uint64_t at = 0; at < size; at += PIECE) {
		const off_t data = lseek(fd, (off_t)at, SEEK_DATA);

		if (data < 0 && errno == ENXIO)
			break;
		if (data >= 0 && (uint64_t)data < size)
			at = ALIGN_DOWN((uint64_t)data, PIECE);

		const size_t len = min_u64(size - at, PIECE);
		if (pread_all(fd, piece, len, (off_t)at) < 0)
			return fail_errno(e, "read its base");
		if (!is_zero(piece, len))
			*digest = XXH64(piece, len, *digest ^ at);
	}
	*digest |= 1;
	return 0;
}

int disk_base_record(int base_fd, uint64_t size, struct disk_layer *layer, struct err *e)
{
	struct base_identity base = { .stamp = stamp_of(base_fd) };

	if (digest_content(base_fd, size, &base.digest, e) < 0)
		return -1;
	return disk_layer_set_base(layer, base) < 0 ? fail_errno(e, "record its base") : 0;
}

int disk_base_check(int base_fd, uint64_t size, const struct disk_layer *layer, struct err *e)
{
	uint64_t digest;

	if (!layer->base.digest || (layer->base.stamp && layer->base.stamp == stamp_of(base_fd)))
		return 0;
	if (digest_content(base_fd, size, &digest, e) < 0)
		return -1;
	if (digest != layer->base.digest)
		return fail(e, "it was made on a base with other content; give that base");
	return 0;
}
