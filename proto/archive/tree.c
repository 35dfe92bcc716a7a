#include "proto/archive/tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/fd.h"

#define DIR_FLAGS (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct due_mode {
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
	const struct due_mode *due = (struct due_mode *)tree->due_modes.bytes;

	for (size_t i = 0; i < tree->due_modes.len / sizeof(*due); i++)
		free(due[i].path);
	buffer_free(&tree->due_modes);
	forget_open_dir(tree);
}

static int give_away(const struct tree *tree, int dir, const char *name)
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
		    give_away(tree, parent, name) == 0)
			dir = openat(parent, name, O_PATH | DIR_FLAGS);
	}
	return fd_take(&dir);
}

/* Returns the length of the folders before @name. */
static size_t split(const char *path, const char **name)
{
	const char *slash = strrchr(path, '/');

	*name = slash ? slash + 1 : path;
	return slash ? slash - path : 0;
}

static int find(struct tree *tree, const char *path, const char **name, bool creates)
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
	return find(tree, path, name, false);
}

int tree_stat(struct tree *tree, const char *path, struct stat *st)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);

	return dir < 0 ? -1 : fstatat(dir, name, st, AT_SYMLINK_NOFOLLOW);
}

bool tree_has(struct tree *tree, const char *path)
{
	return tree_stat(tree, path, &(struct stat){ 0 }) == 0;
}

int tree_open(struct tree *tree, const char *path)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);

	if (dir < 0)
		return -1;
	return openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

char *tree_read_link(struct tree *tree, const char *path)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);
	char target[PATH_MAX];
	const ssize_t len = dir < 0 ? -1 : readlinkat(dir, name, target, sizeof(target));

	return len < 0 ? NULL : xasprintf("%.*s", (int)len, target);
}

bool tree_has_content(struct tree *tree, const char *path)
{
	const char *name;
	const int dir = tree_find(tree, path, &name);
	scoped_listing *listing = dir < 0 ? NULL : listing_open(dir, name);

	return listing_next(listing);
}

static struct timespec mtime_of(const struct archive_entry *entry)
{
	return (struct timespec){ entry->header.mtime_s, entry->header.mtime_ns };
}

static int set_mode_and_time(int fd, mode_t mode, struct timespec mtime)
{
	return fchmod(fd, mode) ?: futimens(fd, (struct timespec[]){ { 0, UTIME_OMIT }, mtime });
}

/* What a new name is to stand for: a symbolic link's text, or else what linkat() takes. */
struct source {
	bool is_text;
	int dir;
	const char *name;
	int flags;
};

static int make_name(const struct source *source, int dir, const char *name)
{
	return source->is_text ? symlinkat(source->name, dir, name) :
				 linkat(source->dir, source->name, dir, name, source->flags);
}

static char *free_part_name(int dir)
{
	char *part = xasprintf(ARCHIVE_PART_PREFIX "%d", getpid());

	unlinkat(dir, part, 0);
	return part;
}

/* The part also remains if both names were of one file already. */
static int finish_part(int result, int dir, const char *part, const char *name)
{
	result = result ?: renameat(dir, part, dir, name);

	const int cause = errno;
	unlinkat(dir, part, 0);
	errno = cause;
	return result;
}

static int publish(const struct source *source, int dir, const char *name)
{
	if (make_name(source, dir, name) == 0)
		return 0;
	if (errno != EEXIST)
		return -1;

	scoped_heap char *part = free_part_name(dir);
	return finish_part(make_name(source, dir, part), dir, part, name);
}

static int fill(const struct tree *tree, const struct archive_entry *entry, int from, int to)
{
	const uint64_t size = entry->header.size;

	if (to < 0 ||
	    (entry->header.is_dense ? archive_copy(from, to, size, NULL) :
				      archive_copy_sparse(from, to, size)) < 0 ||
	    give_away(tree, to, "") < 0)
		return -1;
	return set_mode_and_time(to, entry->header.mode, mtime_of(entry));
}

static int put_file(const struct tree *tree, const struct archive_entry *entry, int from, int dir,
		    const char *name)
{
	scoped_fd fd = openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

	if (fd < 0 && errno == EOPNOTSUPP) {
		scoped_heap char *part = free_part_name(dir);

		fd = openat(dir, part, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		return finish_part(fill(tree, entry, from, fd), dir, part, name);
	}

	scoped_heap char *link = xasprintf("/proc/self/fd/%d", fd);
	return fill(tree, entry, from, fd) ?:
					     publish(&(struct source){ .is_text = false,
								       .dir = AT_FDCWD,
								       .name = link,
								       .flags = AT_SYMLINK_FOLLOW },
						     dir, name);
}

static int put_hard_link(const struct tree *tree, const char *target, int dir, const char *name)
{
	struct source source = { 0 };
	scoped_fd target_dir = walk(tree, target, split(target, &source.name), false);

	source.dir = target_dir;
	return target_dir < 0 ? -1 : publish(&source, dir, name);
}

static int put_dir(struct tree *tree, const struct archive_entry *entry, int dir, const char *name)
{
	if (mkdirat(dir, name, 0700) == 0) {
		tree_defer_mode(tree, entry);
		return give_away(tree, dir, name);
	}

	scoped_fd old = errno == EEXIST ? openat(dir, name, O_PATH | DIR_FLAGS) : -1;
	return old < 0 ? -1 : 0;
}

int tree_put(struct tree *tree, const struct archive_entry *entry, int from)
{
	const char *name;
	const int dir = find(tree, entry->path, &name, true);

	if (dir < 0)
		return -1;
	switch (entry->header.type) {
	case ARCHIVE_DIR:
		return put_dir(tree, entry, dir, name);
	case ARCHIVE_FILE:
		return put_file(tree, entry, from, dir, name);
	case ARCHIVE_SYMLINK:
		return publish(&(struct source){ .is_text = true, .name = entry->target }, dir, name) ?:
			       give_away(tree, dir, name);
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

	return dir < 0 ? -1 : unlinkat(dir, name, is_dir ? AT_REMOVEDIR : 0);
}

void tree_defer_mode(struct tree *tree, const struct archive_entry *dir)
{
	const struct due_mode due = { .path = xstrdup(dir->path),
				      .mode = dir->header.mode,
				      .mtime = mtime_of(dir) };

	buffer_append(&tree->due_modes, &due, sizeof(due));
}

int tree_apply_modes(struct tree *tree, struct err *e)
{
	const struct due_mode *due = (struct due_mode *)tree->due_modes.bytes;

	for (size_t i = tree->due_modes.len / sizeof(*due); i--;) {
		const char *name;
		const int parent = tree_find(tree, due[i].path, &name);
		scoped_fd fd = parent < 0 ? -1 : openat(parent, name, O_RDONLY | DIR_FLAGS);
		struct stat st;

		/* An archive knows nothing of a shared folder's set-gid or sticky bit. */
		if (fd < 0 || fstat(fd, &st) < 0 ||
		    set_mode_and_time(fd, due[i].mode | (st.st_mode & (S_ISGID | S_ISVTX)),
				      due[i].mtime) < 0)
			return fail_errno(e, "set the mode of %s", due[i].path);
	}
	return 0;
}
