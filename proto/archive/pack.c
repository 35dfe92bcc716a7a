/* Writes a file tree as an archive. */
#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "base/buffer.h"
#include "base/dir.h"
#include "base/fd.h"
#include "proto/archive/archive.h"

#define FLUSH_SIZE (64 * KiB)

struct linked_file {
	dev_t device;
	ino_t inode;
	uint64_t hash;
	char path[];
};

/* A file to pack: where it is on the disk, and its path in the archive. */
struct node {
	int parent;
	const char *name, *path;
	struct stat st;
};

static int flush(struct packer *packer)
{
	const size_t len = packer->output.len;

	packer->output.len = 0;
	return write_all(packer->to, packer->output.bytes, len);
}

static int write_header(struct packer *packer, const struct node *node, enum archive_type type,
			const char *target)
{
	const struct archive_header header = {
		.type = type,
		.is_dense = node->st.st_blocks * S_BLKSIZE >= node->st.st_size,
		.mode = node->st.st_mode & ACCESSPERMS,
		.path_len = strlen(node->path),
		.target_len = strlen(target),
		.mtime_ns = node->st.st_mtim.tv_nsec,
		.mtime_s = node->st.st_mtim.tv_sec,
		.size = type == ARCHIVE_FILE ? node->st.st_size : 0,
	};

	buffer_append(&packer->output, &header, sizeof(header));
	buffer_printf(&packer->output, "%s%s", node->path, target);
	return header.size || packer->output.len >= FLUSH_SIZE ? flush(packer) : 0;
}

static void notify(const struct packer *packer, const struct node *node, uint64_t hash)
{
	if (packer->options->on_entry)
		packer->options->on_entry(packer->options->context, node->path, &node->st, hash);
}

/* Writes an entry that has no content. */
static int pack_header(struct packer *packer, const struct node *node, enum archive_type type,
		       const char *target, uint64_t hash, struct err *e)
{
	if (write_header(packer, node, type, target) < 0)
		return fail_errno(e, "copy %s", node->path);
	if (type != ARCHIVE_UNCHANGED && type != ARCHIVE_UNTOUCHED)
		notify(packer, node, hash);
	return 0;
}

static int compare_inodes(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct linked_file, hash));
}

static void remember_links(struct packer *packer, const struct node *node, uint64_t hash)
{
	const size_t len = strlen(node->path) + 1;
	struct linked_file *file = xzalloc(sizeof(*file) + len);

	*file = (struct linked_file){ .device = node->st.st_dev,
				      .inode = node->st.st_ino,
				      .hash = hash };
	memcpy(file->path, node->path, len);
	tsearch(file, &packer->linked_files, compare_inodes);
}

static int pack_content(struct packer *packer, const struct node *node, struct err *e)
{
	const uint64_t size_max = packer->options->size_max;
	uint64_t hash;

	if ((uint64_t)node->st.st_size > size_max - packer->size)
		return fail(e, "at %s, the files pass the disk's %" PRIu64 " MiB; raise --disk",
			    node->path, size_max / MiB);
	packer->size += node->st.st_size;

	/* The file may have become a FIFO since it was examined. */
	scoped_fd fd = openat(node->parent, node->name,
			      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0)
		return fail_errno(e, "read %s", node->path);
	if (write_header(packer, node, ARCHIVE_FILE, "") < 0 ||
	    archive_copy(fd, packer->to, node->st.st_size, &hash) < 0) {
		if (errno == ENODATA)
			return fail(e, "%s shrank while it was read; try again", node->path);
		return fail_errno(e, "copy %s", node->path);
	}
	if (node->st.st_nlink > 1)
		remember_links(packer, node, hash);
	notify(packer, node, hash);
	return 0;
}

static int pack_file(struct packer *packer, const struct node *node, struct err *e)
{
	const struct pack_options *options = packer->options;
	const struct linked_file key = { .device = node->st.st_dev, .inode = node->st.st_ino };
	struct linked_file **first = tfind(&key, &packer->linked_files, compare_inodes);

	if (options->is_unchanged &&
	    options->is_unchanged(options->context, archive_stamp(node->path, &node->st)))
		return pack_header(packer, node, ARCHIVE_UNCHANGED, "", 0, e);
	if (first)
		return pack_header(packer, node, ARCHIVE_HARD_LINK, (*first)->path, (*first)->hash,
				   e);
	return pack_content(packer, node, e);
}

static int pack_symlink(struct packer *packer, const struct node *node, struct err *e)
{
	scoped_heap char *target = xzalloc(PATH_MAX);

	if (readlinkat(node->parent, node->name, target, PATH_MAX - 1) < 0)
		return fail_errno(e, "copy %s", node->path);
	return pack_header(packer, node, ARCHIVE_SYMLINK, target, archive_hash(target), e);
}

static int pack_node(struct packer *packer, struct node *node, int depth, struct err *e);

static int pack_dir(struct packer *packer, const struct node *node, int depth, struct err *e)
{
	scoped_listing *listing = listing_open(node->parent, node->name);

	if (!listing)
		return fail_errno(e, "copy %s", node->path);
	if (pack_header(packer, node, ARCHIVE_DIR, "", 0, e) < 0)
		return -1;
	/* A listing that broke off would make the rest look deleted. */
	for (const char *name; errno = 0, (name = listing_next(listing));) {
		scoped_heap char *path = depth ? xasprintf("%s/%s", node->path, name) :
						 xstrdup(name);
		struct node child = { .parent = listing_fd(listing), .name = name, .path = path };

		if (pack_node(packer, &child, depth + 1, e) < 0)
			return -1;
	}
	return errno ? fail_errno(e, "list %s", node->path) : 0;
}

static int pack_node(struct packer *packer, struct node *node, int depth, struct err *e)
{
	const struct pack_options *options = packer->options;

	if (depth && archive_excludes(options->excludes, node->path))
		return 0;
	if (depth && options->is_untouched && options->is_untouched(options->context, node->path))
		return pack_header(packer, node, ARCHIVE_UNTOUCHED, "", 0, e);
	if (fstatat(node->parent, node->name, &node->st, AT_SYMLINK_NOFOLLOW) < 0) {
		if (depth && errno == ENOENT)
			return 0;
		return fail_errno(e, "read %s", depth ? node->path : node->name);
	}
	if (depth > ARCHIVE_DEPTH_MAX || strlen(node->path) >= PATH_MAX)
		return fail(e, "%.200s... is over %d folders deep or %d bytes long; move it",
			    node->path, ARCHIVE_DEPTH_MAX, PATH_MAX - 1);
	if (++packer->entries > ARCHIVE_ENTRIES_MAX)
		return fail(e, "there are over %d files; take fewer", ARCHIVE_ENTRIES_MAX);
	if (S_ISDIR(node->st.st_mode))
		return pack_dir(packer, node, depth, e);
	if (strncmp(node->name, ARCHIVE_PART_PREFIX, strlen(ARCHIVE_PART_PREFIX)) == 0)
		return 0;
	if (S_ISREG(node->st.st_mode))
		return pack_file(packer, node, e);
	if (S_ISLNK(node->st.st_mode))
		return pack_symlink(packer, node, e);
	return depth ? 0 : fail(e, "%s is no file, folder or link; name one", node->name);
}

int packer_add(struct packer *packer, int parent, const char *name, const char *path, struct err *e)
{
	struct node node = { .parent = parent, .name = name, .path = path };

	if (fstatat(parent, name, &node.st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : fail_errno(e, "read %s", path);
	if (S_ISDIR(node.st.st_mode))
		return pack_header(packer, &node, ARCHIVE_DIR, "", 0, e);
	if (S_ISREG(node.st.st_mode))
		return pack_file(packer, &node, e);
	return S_ISLNK(node.st.st_mode) ? pack_symlink(packer, &node, e) : 0;
}

int packer_add_entry(struct packer *packer, const struct archive_entry *entry, int from,
		     struct err *e)
{
	const struct node node = { .path = entry->path,
				   .st = { .st_mode = entry->header.mode,
					   .st_size = (off_t)entry->header.size,
					   .st_mtim = to_timespec(realtime_ns()) } };

	if (write_header(packer, &node, entry->header.type, "") < 0 ||
	    archive_copy(from, packer->to, entry->header.size, NULL) < 0)
		return fail_errno(e, "copy %s", entry->path);
	return 0;
}

int packer_finish(struct packer *packer, struct err *e)
{
	buffer_append(&packer->output, &(struct archive_header){ .type = ARCHIVE_END },
		      sizeof(struct archive_header));
	return flush(packer) < 0 ? fail_errno(e, "end the list of files") : 0;
}

void packer_free(struct packer *packer)
{
	buffer_free(&packer->output);
	tdestroy(packer->linked_files, free);
}

int archive_pack(int parent, const char *path, int to, const struct pack_options *options,
		 struct err *e)
{
	scoped_packer packer = { .options = options, .to = to };
	struct node root = { .parent = parent, .name = path, .path = ARCHIVE_ROOT };

	if (pack_node(&packer, &root, 0, e) < 0)
		return -1;
	return packer_finish(&packer, e);
}
