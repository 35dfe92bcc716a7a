#include "proto/archive/file_version.h"

#include "base/fd.h"

enum archive_type version_type_of(const struct stat *st)
{
	if (S_ISDIR(st->st_mode))
		return ARCHIVE_DIR;
	if (S_ISREG(st->st_mode))
		return ARCHIVE_FILE;
	return S_ISLNK(st->st_mode) ? ARCHIVE_SYMLINK : SPECIAL;
}

struct version version_of(const struct item *item)
{
	if (!item)
		return NO_VERSION;

	const enum archive_type type = item->entry.header.type;
	return (struct version){ .type = type == ARCHIVE_HARD_LINK ? ARCHIVE_FILE : type,
				 .mode = item->entry.header.mode,
				 .hash = type == ARCHIVE_DIR ? 0 : item->hash };
}

bool versions_match(struct version a, struct version b)
{
	return a.type == b.type && a.hash == b.hash &&
	       (a.mode == b.mode || a.type == ARCHIVE_SYMLINK);
}

static int hash_content(struct tree *tree, const char *path, const struct stat *st, uint64_t *hash)
{
	if (S_ISREG(st->st_mode)) {
		scoped_fd fd = tree_open(tree, path);

		if (fd < 0)
			return -1;
		return archive_copy(fd, -1, st->st_size, hash);
	}

	scoped_heap char *target = tree_read_link(tree, path);
	if (!target)
		return -1;
	*hash = archive_hash(target);
	return 0;
}

struct version version_in_tree(struct tree *tree, const char *path, uint64_t stamp,
			       struct version known)
{
	struct stat st;

	if (tree_stat(tree, path, &st) < 0)
		return (struct version){ .type = errno == EACCES || errno == EIO ? SPECIAL :
										   ABSENT };
	if (stamp && stamp == archive_stamp(path, &st))
		return known;

	struct version version = { .type = version_type_of(&st), .mode = st.st_mode & ACCESSPERMS };
	if ((S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)) &&
	    hash_content(tree, path, &st, &version.hash) < 0)
		version.type = SPECIAL;
	return version;
}
