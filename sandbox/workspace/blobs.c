#include "sandbox/workspace/blobs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "sandbox/store/record.h"

#define PART "blobs-part"
#define FILES_MAX 8
#define SNIFFED_SIZE 8000 /* as in Git */

/* A stored file is a series of these, each followed by its bytes. */
struct blob_header {
	uint64_t hash, size;
};

static size_t count_of(const struct blobs *blobs)
{
	return blobs->all.len / sizeof(struct blob);
}

static struct blob *blob_at(const struct blobs *blobs, size_t at)
{
	return (struct blob *)blobs->all.bytes + at;
}

void blobs_free(struct blobs *blobs)
{
	for_each_in(int, fd, &blobs->owned_fds)
		fd_drop(fd);
	buffer_free(&blobs->owned_fds);
	buffer_free(&blobs->all);
	*blobs = (struct blobs){ .dir = blobs->dir };
}

void blobs_add(struct blobs *blobs, struct blob blob)
{
	buffer_append(&blobs->all, &blob, sizeof(blob));
	blobs->is_sorted = false;
}

int blobs_own(struct blobs *blobs, int fd)
{
	buffer_append(&blobs->owned_fds, &fd, sizeof(fd));
	return fd;
}

struct blob blob_of_item(const struct item *item, int archive)
{
	const struct archive_header *header = &item->entry.header;
	struct blob blob = {
		.hash = item->hash, .offset = item->offset, .size = header->size, .fd = archive
	};

	if (header->type == ARCHIVE_SYMLINK) {
		blob.size = header->target_len;
		blob.offset -= blob.size;
	}
	return blob;
}

static bool is_blob_file(const char *name)
{
	return strncmp(name, RECORD_BLOBS, strlen(RECORD_BLOBS)) == 0;
}

/* An unreadable file loses no work: a merge becomes a conflict, or the guest sends all. */
static void read_dir(struct blobs *blobs)
{
	scoped_listing *listing = listing_open(blobs->dir, ".");
	struct blob_header header;

	blobs->has_read_dir = true;
	for (const char *name; (name = listing_next(listing));) {
		if (!is_blob_file(name))
			continue;

		const int fd = blobs_own(blobs, openat(blobs->dir, name, O_RDONLY | O_CLOEXEC));
		const off_t end = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
		for (uint64_t at = 0; pread_all(fd, &header, sizeof(header), (off_t)at) == 0 &&
				      range_fits(at += sizeof(header), header.size, end);
		     at += header.size)
			blobs_add(blobs, (struct blob){ .hash = header.hash,
							.offset = at,
							.size = header.size,
							.fd = fd,
							.is_stored = true });
	}
}

static int compare_hashes(const void *first, const void *second)
{
	const struct blob *a = first, *b = second;

	return (a->hash > b->hash) - (a->hash < b->hash);
}

static int compare_stored_first(const void *a, const void *b)
{
	return compare_hashes(a, b) ?:
		       ((const struct blob *)b)->is_stored - ((const struct blob *)a)->is_stored;
}

static void sort(struct blobs *blobs)
{
	if (!blobs->is_sorted && count_of(blobs))
		qsort(blobs->all.bytes, count_of(blobs), sizeof(struct blob), compare_stored_first);
	blobs->is_sorted = true;
}

static const struct blob *look_up(struct blobs *blobs, uint64_t hash)
{
	if (!count_of(blobs))
		return NULL;
	sort(blobs);
	return bsearch(&(struct blob){ .hash = hash }, blobs->all.bytes, count_of(blobs),
		       sizeof(struct blob), compare_hashes);
}

static bool is_intact(const struct blob *blob)
{
	uint64_t hash;

	return lseek(blob->fd, (off_t)blob->offset, SEEK_SET) >= 0 &&
	       archive_copy(blob->fd, -1, blob->size, &hash) == 0 && hash == blob->hash;
}

bool blobs_find(struct blobs *blobs, uint64_t hash, struct blob *found)
{
	const struct blob *blob = look_up(blobs, hash);

	if (!blob && !blobs->has_read_dir) {
		read_dir(blobs);
		blob = look_up(blobs, hash);
	}
	if (!blob)
		return false;
	while (blob > blob_at(blobs, 0) && blob[-1].hash == hash && blob->is_stored)
		blob--;
	/* A power loss may have damaged a blob that was stored without a sync. */
	for (; blob < blob_at(blobs, count_of(blobs)) && blob->hash == hash; blob++) {
		*found = *blob;
		if (!blob->is_stored || is_intact(blob))
			return true;
	}
	return false;
}

char *blob_read(struct blob blob, uint64_t max)
{
	char *text = blob.size > max ? NULL : xzalloc(blob.size + 1);

	if (text && pread_all(blob.fd, text, blob.size, (off_t)blob.offset) < 0) {
		free(text);
		return NULL;
	}
	return text;
}

int blob_copy_to_memory(struct blob blob, uint64_t max)
{
	scoped_heap char *bytes = blob_read(blob, max);

	return bytes ? file_in_memory(bytes, blob.size) : -1;
}

bool blob_is_text(struct blob blob)
{
	char start[SNIFFED_SIZE];
	const size_t len = min_u64(blob.size, sizeof(start));

	return blob.size <= BLOB_TEXT_MAX &&
	       pread_all(blob.fd, start, len, (off_t)blob.offset) == 0 && !memchr(start, 0, len);
}

int blob_to_entry(struct blob blob, struct version version, const char *path,
		  struct archive_entry *entry, char target[PATH_MAX])
{
	const struct timespec now = to_timespec(realtime_ns());

	*target = '\0';
	*entry = (struct archive_entry){ .header = { .type = version.type,
						     .mode = version.mode,
						     .mtime_ns = now.tv_nsec,
						     .mtime_s = now.tv_sec },
					 .path = path,
					 .target = target };
	if (version.type == ARCHIVE_FILE) {
		entry->header.size = blob.size;
		return lseek(blob.fd, (off_t)blob.offset, SEEK_SET) < 0 ? -1 : 0;
	}
	if (version.type != ARCHIVE_SYMLINK)
		return 0;
	if (blob.size >= PATH_MAX) {
		errno = ENAMETOOLONG;
		return -1;
	}
	target[blob.size] = '\0';
	return pread_all(blob.fd, target, blob.size, (off_t)blob.offset);
}

int blob_write(struct blob blob, struct version version, struct tree *tree, const char *path)
{
	struct archive_entry entry;
	char target[PATH_MAX];

	if (blob_to_entry(blob, version, path, &entry, target) < 0)
		return -1;
	return tree_put(tree, &entry, blob.fd);
}

struct writer {
	struct blobs *blobs;
	const struct buffer *needed, *needed_if_text;
	int to;
};

static int append(struct writer *writer, const struct blob *blob)
{
	const struct blob_header header = { .hash = blob->hash, .size = blob->size };

	if (writer->to < 0)
		writer->to = openat(writer->blobs->dir, PART,
				    O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (writer->to < 0 || write_all(writer->to, &header, sizeof(header)) < 0 ||
	    lseek(blob->fd, (off_t)blob->offset, SEEK_SET) < 0)
		return -1;
	return archive_copy_sparse(blob->fd, writer->to, blob->size);
}

/* Writes the needed blobs, except for those in a stored file that stays. */
static int write_needed(struct writer *writer, bool replaces_files, ino_t kept_file)
{
	struct blobs *blobs = writer->blobs;
	struct stat st;

	sort(blobs);
	for_each_in(struct blob, blob, &blobs->all) {
		if (blob > blob_at(blobs, 0) && blob[-1].hash == blob->hash)
			continue;
		if (!hashes_include(writer->needed, blob->hash) &&
		    !(hashes_include(writer->needed_if_text, blob->hash) &&
		      (blob->is_stored || blob_is_text(*blob))))
			continue;
		if (blob->is_stored &&
		    (!replaces_files || (fstat(blob->fd, &st) == 0 && st.st_ino == kept_file)))
			continue;
		if (append(writer, blob) < 0)
			return -1;
	}
	return 0;
}

/* Returns how many files there are. The oldest has the bulk of the workspace, and always stays. */
static size_t count_files(int dir, ino_t *oldest)
{
	scoped_listing *listing = listing_open(dir, ".");
	uint64_t oldest_ns = UINT64_MAX;
	size_t count = 0;
	struct stat st;

	for (const char *name; (name = listing_next(listing));) {
		if (!is_blob_file(name) || fstatat(dir, name, &st, 0) < 0)
			continue;
		count++;
		if (from_timespec(st.st_mtim) < oldest_ns) {
			oldest_ns = from_timespec(st.st_mtim);
			*oldest = st.st_ino;
		}
	}
	return count;
}

static void remove_files(int dir, ino_t kept_file, const char *kept_name)
{
	scoped_listing *listing = listing_open(dir, ".");
	struct stat st;

	for (const char *name; (name = listing_next(listing));) {
		if (is_blob_file(name) && strcmp(name, kept_name) != 0 &&
		    fstatat(dir, name, &st, 0) == 0 && st.st_ino != kept_file)
			unlinkat(dir, name, 0);
	}
}

int blobs_store(struct blobs *blobs, const struct buffer *needed,
		const struct buffer *needed_if_text, enum durability durability, struct err *e)
{
	scoped_heap char *name = xasprintf(RECORD_BLOBS "%016" PRIx64, store_random());
	struct writer writer = {
		.blobs = blobs, .needed = needed, .needed_if_text = needed_if_text, .to = -1
	};
	ino_t oldest = 0;
	const bool replaces_files = count_files(blobs->dir, &oldest) >= FILES_MAX;

	if (replaces_files && !blobs->has_read_dir)
		read_dir(blobs);

	const int result = write_needed(&writer, replaces_files, oldest);
	scoped_fd to = writer.to;
	if (result < 0 || (to >= 0 && ((durability == ON_DISK && fsync(to) < 0) ||
				       renameat(blobs->dir, PART, blobs->dir, name) < 0))) {
		(void)fail_errno(e, "keep the workspace's versions in the store");
		unlinkat(blobs->dir, PART, 0);
		return -1;
	}
	if (replaces_files)
		remove_files(blobs->dir, oldest, name);
	return 0;
}
