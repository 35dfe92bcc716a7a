#include "sandbox/version.h"

#include <fcntl.h>

#include "base/fd.h"

enum parcel_type version_type_of(const struct stat *st)
{
	return S_ISDIR(st->st_mode) ? PARCEL_FOLDER :
	       S_ISREG(st->st_mode) ? PARCEL_FILE :
	       S_ISLNK(st->st_mode) ? PARCEL_SYMLINK :
				      SPECIAL;
}

struct version version_of(const struct item *item)
{
	if (!item)
		return (struct version){ ABSENT };

	const struct parcel_header *header = &item->entry.header;
	return (struct version){ header->type == PARCEL_HARD_LINK ? PARCEL_FILE : header->type,
				 header->mode, header->type == PARCEL_FOLDER ? 0 : item->hash };
}

bool versions_match(struct version a, struct version b)
{
	return a.type == b.type && a.hash == b.hash &&
	       (a.mode == b.mode || a.type == PARCEL_SYMLINK);
}

static int hash_content(int folder, const char *name, const struct stat *st, uint64_t *hash)
{
	scoped_heap char *target = xzalloc(PATH_MAX);

	if (S_ISREG(st->st_mode)) {
		scoped_fd fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

		return fd < 0 ? -1 : parcel_copy(fd, -1, st->st_size, hash);
	}
	if (readlinkat(folder, name, target, PATH_MAX - 1) < 0)
		return -1;
	*hash = parcel_hash(target);
	return 0;
}

struct version version_on_host(struct tree *host, const char *path, const struct item *sent)
{
	const char *name;
	const int folder = tree_find(host, path, &name);
	struct stat st;

	if (folder < 0 || fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return (struct version){ errno == EACCES || errno == EIO ? SPECIAL : ABSENT };
	if (sent && sent->stamp == parcel_stamp(path, &st))
		return version_of(sent);

	struct version version = { version_type_of(&st), st.st_mode & ACCESSPERMS };
	if ((S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)) &&
	    hash_content(folder, name, &st, &version.hash) < 0)
		version.type = SPECIAL;
	return version;
}
