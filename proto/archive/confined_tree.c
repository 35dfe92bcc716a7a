#include "proto/archive/confined_tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/fd.h"

#define DIR_FLAGS (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct deferred_mode {
	char *path;
	mode_t mode;
	struct timespec mtime;
};

static void forget_open_dir(struct tree *tree)
{
	fd_drop(&tree->open_dir);
	free(tree->open_path);
	tree->open_path = NULL;
}

void tree_close(struct tree *tree)
{
	const struct deferred_mode *deferred = (struct deferred_mode *)tree->deferred_modes.bytes;

	for (size_t i = 0; i < tree->deferred_modes.len / sizeof(*deferred); i++)
		free(deferred[i].path);
	buffer_free(&tree->deferred_modes);
	forget_open_dir(tree);
}

static int set_owner(const struct tree *tree, int dir, const char *name)
{
	if (tree->uid == (uid_t)-1)
		return 0;
	return fchownat(dir, name, tree->uid, tree->gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
}

static int walk(const struct tree *tree, const char *path, size_t len, bool creates)
{
	scoped_heap char *names = xasprintf("%.*s", (int)len, path);
	scoped_fd dir = openat(tree->root, ".", O_PATH | DIR_FLAGS);

	for (char *rest = len ? names : NULL; rest && dir >= 0;) {
		const char *name = strsep(&rest, "/");
		scoped_fd parent = fd_take(&dir);

		dir = openat(parent, name, O_PATH | DIR_FLAGS);
		if (dir < 0 && errno == ENOENT && creates && mkdirat(parent, name, 0777) == 0 &&
		    set_owner(tree, parent, name) == 0)
			dir = openat(parent, name, O_PATH | DIR_FLAGS);
	}
	return fd_take(&dir);
}

/* Returns the length of the directory part of @path. */
static size_t split(const char *path, const char **name)
{
	const char *slash = strrchr(path, '/');

	*name = slash ? slash + 1 : path;
	return slash ? slash - path : 0;
}

static int find_parent(struct tree *tree, const char *path, const char **name, bool creates)
{
	const size_t len = split(path, name);

	if (tree->open_dir < 0 || strlen(tree->open_path) != len ||
	    memcmp(tree->open_path, path, len) != 0) {
		forget_open_dir(tree);
		tree->open_path = xasprintf("%.*s", (int)len, path);
		tree->open_dir = walk(tree, path, len, creates);
	}
	return tree->open_dir;
}

int tree_find(struct tree *tree, const char *path, const char **name)
{
	return find_parent(tree, path, name, false);
}

int tree_stat(struct tree *tree, const char *path, struct stat *st)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);

	if (dir < 0)
		return -1;
	return fstatat(dir, name, st, AT_SYMLINK_NOFOLLOW);
}

bool tree_has(struct tree *tree, const char *path)
{
	return tree_stat(tree, path, &(struct stat){ 0 }) == 0;
}

static int open_beneath(struct tree *tree, const char *path, int flags)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);

	if (dir < 0)
		return -1;
	return openat(dir, name, flags);
}

int tree_open(struct tree *tree, const char *path)
{
	return open_beneath(tree, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

char *tree_read_link(struct tree *tree, const char *path)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);
	char target[PATH_MAX];

	if (dir < 0)
		return NULL;

	const ssize_t len = readlinkat(dir, name, target, sizeof(target));
	return len < 0 ? NULL : xasprintf("%.*s", (int)len, target);
}

bool tree_has_content(struct tree *tree, const char *path)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);

	if (dir < 0)
		return false;

	scoped_listing *listing = listing_open(dir, name);
	return listing_next(listing);
}

static struct timespec mtime_of(const struct archive_entry *entry)
{
	return (struct timespec){ entry->header.mtime_s, entry->header.mtime_ns };
}

static int set_mode_and_time(int fd, mode_t mode, struct timespec mtime)
{
	if (fchmod(fd, mode) < 0)
		return -1;
	return futimens(fd, (struct timespec[]){ { 0, UTIME_OMIT }, mtime });
}

/* What a new link points to: a symbolic link's target, or else the arguments of linkat(). */
struct link {
	bool is_symlink;
	int dir;
	const char *name;
	int flags;
};

static int make_link(const struct link *link, int dir, const char *name)
{
	return link->is_symlink ? symlinkat(link->name, dir, name) :
				  linkat(link->dir, link->name, dir, name, link->flags);
}

static char *clear_part_name(int dir)
{
	char *part = xasprintf(ARCHIVE_PART_PREFIX "%d", gettid());

	unlinkat(dir, part, 0);
	return part;
}

/* Renames @part if @result is 0. A rename between two links to one file leaves both, so unlink. */
static int finish_part(int result, int dir, const char *part, const char *name)
{
	if (result == 0)
		result = renameat(dir, part, dir, name);

	const int cause = errno;
	unlinkat(dir, part, 0);
	errno = cause;
	return result;
}

static int put_link(const struct link *link, int dir, const char *name)
{
	if (make_link(link, dir, name) == 0)
		return 0;
	if (errno != EEXIST)
		return -1;

	scoped_heap char *part = clear_part_name(dir);
	return finish_part(make_link(link, dir, part), dir, part, name);
}

static int write_content(const struct tree *tree, const struct archive_entry *entry, int from,
			 int to)
{
	const uint64_t size = entry->header.size;

	if (to < 0 ||
	    (entry->header.is_dense ? archive_copy(from, to, size, NULL) :
				      archive_copy_sparse(from, to, size)) < 0 ||
	    set_owner(tree, to, "") < 0)
		return -1;
	return set_mode_and_time(to, entry->header.mode, mtime_of(entry));
}

static int put_file(const struct tree *tree, const struct archive_entry *entry, int from, int dir,
		    const char *name)
{
	scoped_fd fd = openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

	if (fd < 0 && errno == EOPNOTSUPP) {
		scoped_heap char *part = clear_part_name(dir);

		fd = openat(dir, part, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		return finish_part(write_content(tree, entry, from, fd), dir, part, name);
	}

	scoped_heap char *proc_path = xasprintf("/proc/self/fd/%d", fd);
	const struct link link = { .dir = AT_FDCWD, .name = proc_path, .flags = AT_SYMLINK_FOLLOW };
	if (write_content(tree, entry, from, fd) < 0)
		return -1;
	return put_link(&link, dir, name);
}

static int put_hard_link(const struct tree *tree, const char *target, int dir, const char *name)
{
	struct link link = { 0 };
	scoped_fd target_dir = walk(tree, target, split(target, &link.name), false);

	if (target_dir < 0)
		return -1;
	link.dir = target_dir;
	return put_link(&link, dir, name);
}

static int put_dir(struct tree *tree, const struct archive_entry *entry, int dir, const char *name)
{
	if (mkdirat(dir, name, 0700) == 0) {
		tree_defer_mode(tree, entry);
		return set_owner(tree, dir, name);
	}
	if (errno != EEXIST)
		return -1;

	scoped_fd old = openat(dir, name, O_PATH | DIR_FLAGS);
	return old < 0 ? -1 : 0;
}

int tree_put(struct tree *tree, const struct archive_entry *entry, int from)
{
	const char *name;
	const int dir = find_parent(tree, entry->path, &name, true);

	if (dir < 0)
		return -1;
	switch (entry->header.type) {
	case ARCHIVE_DIR:
		return put_dir(tree, entry, dir, name);
	case ARCHIVE_FILE:
		return put_file(tree, entry, from, dir, name);
	case ARCHIVE_SYMLINK:
		if (put_link(&(struct link){ .is_symlink = true, .name = entry->target }, dir,
			     name) < 0)
			return -1;
		return set_owner(tree, dir, name);
	case ARCHIVE_HARD_LINK:
		return put_hard_link(tree, entry->target, dir, name);
	default:
		errno = EINVAL;
		return -1;
	}
}

int tree_remove(struct tree *tree, const char *path, bool is_dir)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);

	if (dir < 0)
		return -1;
	return unlinkat(dir, name, is_dir ? AT_REMOVEDIR : 0);
}

void tree_defer_mode(struct tree *tree, const struct archive_entry *dir)
{
	const struct deferred_mode deferred = { .path = xstrdup(dir->path),
						.mode = dir->header.mode,
						.mtime = mtime_of(dir) };

	buffer_append(&tree->deferred_modes, &deferred, sizeof(deferred));
}

int tree_apply_modes(struct tree *tree, struct err *e)
{
	const struct deferred_mode *deferred = (struct deferred_mode *)tree->deferred_modes.bytes;

	for (size_t i = tree->deferred_modes.len / sizeof(*deferred); i--;) {
		scoped_fd fd = open_beneath(tree, deferred[i].path, O_RDONLY | DIR_FLAGS);
		struct stat st;

		/* An archive has no set-gid or sticky bit, so a shared directory keeps its own. */
		if (fd < 0 || fstat(fd, &st) < 0 ||
		    set_mode_and_time(fd, deferred[i].mode | (st.st_mode & (S_ISGID | S_ISVTX)),
				      deferred[i].mtime) < 0)
			return fail_errno(e, "set the mode of %s", deferred[i].path);
	}
	return 0;
}
