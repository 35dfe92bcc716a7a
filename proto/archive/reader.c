/* Reads and checks an archive's entries, and copies their content. */
#include <inttypes.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "base/fd.h"
#include "base/file.h"
#include "proto/archive/archive.h"

#define COPY_SIZE (128 * KiB)
#define HOLE_SIZE (4 * KiB)

static int read_all(int fd, void *to, size_t len)
{
	for (size_t done = 0; done < len;) {
		const ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)to + done, len - done));

		if (got == 0)
			errno = ENODATA;
		if (got <= 0)
			return -1;
		done += got;
	}
	return 0;
}

static bool read_text(int fd, char text[PATH_MAX], size_t len)
{
	if (len >= PATH_MAX || read_all(fd, text, len) < 0)
		return false;
	text[len] = '\0';
	return strlen(text) == len;
}

static bool stays_beneath(const char *path)
{
	for (int depth = 1; depth <= ARCHIVE_DEPTH_MAX; depth++) {
		const size_t len = strcspn(path, "/");

		if (len > NAME_MAX || (len <= 2 && strspn(path, ".") == len))
			return false;
		if (!path[len])
			return true;
		path += len + 1;
	}
	return false;
}

static bool is_valid(const struct archive_entry *entry, bool is_first)
{
	const struct archive_header *header = &entry->header;
	const bool is_link = header->type == ARCHIVE_SYMLINK || header->type == ARCHIVE_HARD_LINK;

	return header->type <= ARCHIVE_UNTOUCHED && header->mode <= ACCESSPERMS &&
	       header->mtime_ns < NS_PER_S && is_link == (header->target_len != 0) &&
	       header->size <= (header->type == ARCHIVE_FILE ? INT64_MAX : 0) &&
	       (is_first ? strcmp(entry->path, ARCHIVE_ROOT) == 0 : stays_beneath(entry->path)) &&
	       (header->type != ARCHIVE_HARD_LINK || stays_beneath(entry->target));
}

int archive_next(struct archive_reader *reader, struct archive_entry *entry, struct err *e)
{
	struct archive_header *header = &entry->header;

	*entry = (struct archive_entry){ .path = reader->path, .target = reader->target };
	if (read_all(reader->fd, header, sizeof(*header)) < 0)
		return fail(e, "the list of files was cut short");
	if (header->type == ARCHIVE_END && reader->entries)
		return 0;
	reader->name_bytes += header->path_len + header->target_len;
	if (reader->entries == ARCHIVE_ENTRIES_MAX || reader->name_bytes > ARCHIVE_NAMES_MAX)
		return fail(e, "there are over %d files, or %" PRIu64 " MiB of names; take fewer",
			    ARCHIVE_ENTRIES_MAX, ARCHIVE_NAMES_MAX / MiB);
	if (header->type == ARCHIVE_END || !read_text(reader->fd, reader->path, header->path_len) ||
	    !read_text(reader->fd, reader->target, header->target_len) ||
	    !is_valid(entry, reader->entries == 0))
		return fail(e, "entry %" PRIu64 " in the list of files is not valid",
			    reader->entries + 1);
	reader->entries++;
	return 1;
}

int archive_copy(int from, int to, uint64_t size, uint64_t *hash)
{
	scoped_heap void *chunk = xrealloc(NULL, min_u64(size, COPY_SIZE) + 1);
	XXH64_state_t state;

	XXH64_reset(&state, 0);
	for (size_t len; size; size -= len) {
		len = min_u64(size, COPY_SIZE);
		if (read_all(from, chunk, len) < 0 || (to >= 0 && write_all(to, chunk, len) < 0))
			return -1;
		if (hash)
			XXH64_update(&state, chunk, len);
	}
	if (hash)
		*hash = XXH64_digest(&state);
	return 0;
}

static int write_sparse(int to, const uint8_t *bytes, size_t len)
{
	for (size_t start = 0, end; start < len; start = end) {
		const bool is_hole = is_zero(bytes + start, min_u64(len - start, HOLE_SIZE));

		for (end = start + HOLE_SIZE;
		     end < len && is_zero(bytes + end, min_u64(len - end, HOLE_SIZE)) == is_hole;)
			end += HOLE_SIZE;
		end = min_u64(end, len);
		if (is_hole ? lseek(to, (off_t)(end - start), SEEK_CUR) < 0 :
			      write_all(to, bytes + start, end - start) < 0)
			return -1;
	}
	return 0;
}

int archive_copy_sparse(int from, int to, uint64_t size)
{
	if (size < HOLE_SIZE)
		return archive_copy(from, to, size, NULL);

	scoped_heap uint8_t *chunk = xrealloc(NULL, min_u64(size, COPY_SIZE));
	for (size_t len; size; size -= len) {
		len = min_u64(size, COPY_SIZE);
		if (read_all(from, chunk, len) < 0 || write_sparse(to, chunk, len) < 0)
			return -1;
	}
	return ftruncate(to, lseek(to, 0, SEEK_CUR));
}
