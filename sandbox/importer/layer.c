/* Adds the entries of a layer, a root tarball or a host directory to the image's file tree. */
#include <archive_entry.h>
#include <limits.h>
#include <string.h>

#include "base/fd.h"
#include "base/file.h"
#include "sandbox/importer/acl.h"
#include "sandbox/importer/progress.h"
#include "sandbox/importer/tar.h"

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

struct reader {
	struct import *import;
	struct archive *archive;
	const struct tar *tar; /* NULL for a directory */
};

static int fail_read(const struct reader *reader, struct err *e)
{
	if (reader->tar)
		return tar_fail(reader->tar, e);
	errno = archive_errno(reader->archive) > 0 ? archive_errno(reader->archive) : 0;
	return fail_errno(e, "%s", archive_error_string(reader->archive) ?: "read it");
}

static int spool_chunk(struct import *import, struct node *file, const void *bytes, size_t len,
		       uint64_t offset, struct err *e)
{
	const struct run run = { .start = ALIGN_DOWN(offset, BLOCK_SIZE),
				 .end = ALIGN_UP(offset + len, BLOCK_SIZE) };
	struct run *last = file->runs.len ? (struct run *)(file->runs.bytes + file->runs.len) - 1 :
					    NULL;

	if (!range_fits(offset, len, file->size) || (last && run.start + BLOCK_SIZE < last->end))
		return fail(e, "its data does not fit its size and its map of holes");
	if (pwrite_all(import->spool, bytes, len, (off_t)(file->spool_offset + offset)) < 0)
		return fail_errno(e, "write to the store");
	if (last && run.start <= last->end) {
		last->end = run.end;
		return 0;
	}
	buffer_append(&file->runs, &run, sizeof(run));
	return tree_charge(&import->tree, sizeof(run), e);
}

static int spool_content(const struct reader *reader, struct node *file, struct err *e)
{
	struct import *import = reader->import;
	const void *bytes;
	la_int64_t offset;
	size_t len;
	int status;

	if (import_check_size(import, file->size, e) < 0 ||
	    import_check_size(import, import->spool_size + file->size, e) < 0)
		return -1;
	file->spool_offset = import->spool_size;
	import->spool_size += ALIGN_UP(file->size, BLOCK_SIZE);
	while ((status = archive_read_data_block(reader->archive, &bytes, &len, &offset)) ==
	       ARCHIVE_OK) {
		if (len && !is_zero(bytes, len) &&
		    spool_chunk(import, file, bytes, len, offset, e) < 0)
			return -1;
		if (!reader->tar)
			progress_advance(len);
	}
	return status == ARCHIVE_EOF ? 0 : fail_read(reader, e);
}

static int copy_xattrs(struct tree *tree, struct node *node, struct archive_entry *entry,
		       struct err *e)
{
	const char *name;
	const void *value;
	size_t len;

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK) {
		struct attribute *attribute = tree_add_attribute(tree, node, name, len, e);

		if (!attribute)
			return -1;
		if (len)
			memcpy(attribute->value, value, len);
	}
	return 0;
}

static int set_link_target(struct tree *tree, struct node *link, const char *target, struct err *e)
{
	if (!target || !*target || strlen(target) >= PATH_MAX)
		return fail(e, "its target is empty, or longer than %d bytes", PATH_MAX - 1);
	link->target = xstrdup(target);
	return tree_charge(tree, strlen(target), e);
}

static int fill_node(const struct reader *reader, struct node *node, struct archive_entry *entry,
		     struct err *e)
{
	struct tree *tree = &reader->import->tree;

	if ((uint64_t)archive_entry_uid(entry) >= UINT32_MAX ||
	    (uint64_t)archive_entry_gid(entry) >= UINT32_MAX)
		return fail(e, "its owner or group is out of range");
	node->uid = archive_entry_uid(entry);
	node->gid = archive_entry_gid(entry);
	node->mtime = (struct timespec){ archive_entry_mtime(entry),
					 archive_entry_mtime_nsec(entry) };
	if (copy_xattrs(tree, node, entry, e) < 0 ||
	    acl_convert(reader->import, node, entry, e) < 0)
		return -1;

	switch (node->mode & S_IFMT) {
	case S_IFREG:
		node->size = archive_entry_size(entry);
		return spool_content(reader, node, e);
	case S_IFLNK:
		return set_link_target(tree, node, archive_entry_symlink(entry), e);
	case S_IFCHR:
	case S_IFBLK:
		node->device = archive_entry_rdev(entry);
		return 0;
	case S_IFDIR:
	case S_IFIFO:
	case S_IFSOCK:
		return 0;
	default:
		return fail(e, "it is of an unknown type");
	}
}

static bool is_root_path(const char *path)
{
	return !path[strspn(path, "./")] && !strstr(path, "..");
}

static int add_entry(const struct reader *reader, struct archive_entry *entry, const char *path,
		     struct err *e)
{
	struct tree *tree = &reader->import->tree;
	const char *original = archive_entry_hardlink(entry);
	struct node *node;

	if (original) {
		node = tree_find(tree, original, e);
		if (!node)
			return wrap(e, "link to '%s'", original);
		if (S_ISDIR(node->mode))
			return fail(e, "link to '%s': that is a folder", original);
	} else {
		node = tree_new_node(tree, archive_entry_mode(entry), e);
		if (!node || fill_node(reader, node, entry, e) < 0)
			return -1;
	}
	/* Like other runtimes, ignore the mode of the directory that a layer was packed from. */
	if (reader->tar && reader->tar->digest && S_ISDIR(node->mode) && is_root_path(path))
		return 0;
	return tree_put(tree, path, node, e);
}

/* Returns 1 if @path is a whiteout. */
static int apply_whiteout(struct tree *tree, const char *path, struct err *e)
{
	const char *name = basename(path);
	scoped_heap char *dir = xasprintf("%.*s", (int)(name - path), path);

	if (strncmp(name, WHITEOUT, strlen(WHITEOUT)) != 0)
		return 0;
	if (strcmp(name, OPAQUE_WHITEOUT) == 0)
		return tree_hide_content(tree, dir, e) < 0 ? -1 : 1;

	name += strlen(WHITEOUT);
	if (!*name || strcmp(name, ".") == 0)
		return fail(e, "it is a whiteout without a name");

	scoped_heap char *hidden = xasprintf("%s%s", dir, name);
	return tree_hide(tree, hidden, e) < 0 ? -1 : 1;
}

int layer_apply(struct import *import, int fd, const char *diff_id, struct err *e)
{
	struct archive_entry *entry;
	scoped_tar tar;
	int status = tar_open(&tar, import, fd, diff_id, &import->archive_size, e);
	const struct reader reader = { .import = import, .archive = tar.entries, .tar = &tar };

	import->tree.layer++;
	while (status >= 0 && (status = tar_next(&tar, &entry, e)) > 0) {
		const char *path = archive_entry_pathname(entry) ?: "";

		status = diff_id ? apply_whiteout(&import->tree, path, e) : 0;
		if (status < 0 || (status == 0 && add_entry(&reader, entry, path, e) < 0))
			return wrap(e, "unpack '%s'", path);
	}
	return status;
}

/* A root tarball has no digest, and no lower layer for a whiteout to hide. */
int import_tarball(struct import *import, const char *path, struct err *e)
{
	int fd = import_open_input(path, e);
	struct stat st;

	if (fd < 0)
		return -1;
	progress_begin(fstat(fd, &st) == 0 ? st.st_size : 0, "Unpacking");
	return layer_apply(import, fd, NULL, e);
}

static int add_from_disk(const struct reader *reader, struct archive_entry_linkresolver *links,
			 struct archive_entry *entry, struct err *e)
{
	struct archive_entry *spare;
	struct stat store;

	if (fstat(reader->import->dir, &store) == 0 && store.st_dev == archive_entry_dev(entry) &&
	    store.st_ino == (ino_t)archive_entry_ino64(entry))
		return fail(e, "it is in Wick's own store; set WICK_HOME to a folder outside");
	if (archive_read_disk_descend(reader->archive) < 0)
		return fail_read(reader, e);
	archive_entry_linkify(links, &entry, &spare);
	return add_entry(reader, entry, archive_entry_pathname(entry), e);
}

int import_dir(struct import *import, const char *path, struct err *e)
{
	const struct reader reader = { .import = import, .archive = archive_read_disk_new() };
	struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
	struct archive_entry *entry;
	int status;

	if (!reader.archive || !links || chdir(path) < 0)
		return fail_errno(e, "enter %s", path);
	progress_begin(0, "Reading");
	archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR);
	/* ACLs then arrive as the attributes that hold them. */
	archive_read_disk_set_behavior(reader.archive, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
							       ARCHIVE_READDISK_NO_ACL |
							       ARCHIVE_READDISK_NO_FFLAGS);
	if (archive_read_disk_open(reader.archive, ".") < 0)
		return fail_read(&reader, e);
	while ((status = archive_read_next_header(reader.archive, &entry)) == ARCHIVE_OK) {
		if (add_from_disk(&reader, links, entry, e) < 0)
			return wrap(e, "read '%s'", archive_entry_pathname(entry));
	}
	return status == ARCHIVE_EOF ? 0 : fail_read(&reader, e);
}
