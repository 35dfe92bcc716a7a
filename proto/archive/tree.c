#include "proto/archive/tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/fd.h"

#define FOLDER_FLAGS (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct due_mode {
	char *path;
	mode_t mode;
	struct timespec mtime;
};

static void forget_open_folder(struct tree *tree)
{
	fd_drop(&tree->open_folder);
	free(tree->open_path);
	tree->open_path = NULL;
}

void tree_close(struct tree *tree)
{
	const struct due_mode *due = (struct due_mode *)tree->due_modes.bytes;

	for (size_t i = 0; i < tree->due_modes.len / sizeof(*due); i++)
		free(due[i].path);
	buffer_free(&tree->due_modes);
	forget_open_folder(tree);
}

static int give_away(const struct tree *tree, int folder, const char *name)
{
	if (tree->uid == (uid_t)-1)
		return 0;
	return fchownat(folder, name, tree->uid, tree->gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
}

static int walk(const struct tree *tree, const char *path, size_t len, bool creates)
{
	scoped_heap char *names = xasprintf("%.*s", (int)len, path);
	scoped_fd folder = openat(tree->root, ".", O_PATH | FOLDER_FLAGS);

	for (char *rest = len ? names : NULL; rest && folder >= 0;) {
		const char *name = strsep(&rest, "/");
		scoped_fd parent = fd_take(&folder);

		folder = openat(parent, name, O_PATH | FOLDER_FLAGS);
		if (folder < 0 && errno == ENOENT && creates && mkdirat(parent, name, 0777) == 0 &&
		    give_away(tree, parent, name) == 0)
			folder = openat(parent, name, O_PATH | FOLDER_FLAGS);
	}
	return fd_take(&folder);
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

	if (tree->open_folder < 0 || strlen(tree->open_path) != len ||
	    memcmp(tree->open_path, path, len) != 0) {
		forget_open_folder(tree);
		tree->open_path = xasprintf("%.*s", (int)len, path);
		tree->open_folder = walk(tree, path, len, creates);
	}
	return tree->open_folder;
}

int tree_find(struct tree *tree, const char *path, const char **name)
{
	return find(tree, path, name, false);
}

int tree_stat(struct tree *tree, const char *path, struct stat *st)
{
	const char *name;
	const int folder = tree_find(tree, path, &name);

	return folder < 0 ? -1 : fstatat(folder, name, st, AT_SYMLINK_NOFOLLOW);
}

bool tree_has(struct tree *tree, const char *path)
{
	return tree_stat(tree, path, &(struct stat){ 0 }) == 0;
}

int tree_open(struct tree *tree, const char *path)
{
	const char *name;
	const int folder = tree_find(tree, path, &name);

	if (folder < 0)
		return -1;
	return openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

char *tree_read_link(struct tree *tree, const char *path)
{
	const char *name;
	const int folder = tree_find(tree, path, &name);
	char target[PATH_MAX];
	const ssize_t len = folder < 0 ? -1 : readlinkat(folder, name, target, sizeof(target));

	return len < 0 ? NULL : xasprintf("%.*s", (int)len, target);
}

bool tree_has_content(struct tree *tree, const char *path)
{
	const char *name;
	const int folder = tree_find(tree, path, &name);
	scoped_listing *listing = folder < 0 ? NULL : listing_open(folder, name);

	return listing_next(listing);
}

static struct timespec mtime_of(const struct parcel_entry *entry)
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
	int folder;
	const char *name;
	int flags;
};

static int make_name(const struct source *source, int folder, const char *name)
{
	return source->is_text ? symlinkat(source->name, folder, name) :
				 linkat(source->folder, source->name, folder, name, source->flags);
}

static char *free_part_name(int folder)
{
	char *part = xasprintf(PARCEL_PART_PREFIX "%d", getpid());

	unlinkat(folder, part, 0);
	return part;
}

/* The part also remains if both names were of one file already. */
static int finish_part(int result, int folder, const char *part, const char *name)
{
	result = result ?: renameat(folder, part, folder, name);

	const int cause = errno;
	unlinkat(folder, part, 0);
	errno = cause;
	return result;
}

static int publish(const struct source *source, int folder, const char *name)
{
	if (make_name(source, folder, name) == 0)
		return 0;
	if (errno != EEXIST)
		return -1;

	scoped_heap char *part = free_part_name(folder);
	return finish_part(make_name(source, folder, part), folder, part, name);
}

static int fill(const struct tree *tree, const struct parcel_entry *entry, int from, int to)
{
	const uint64_t size = entry->header.size;

	if (to < 0 ||
	    (entry->header.is_dense ? parcel_copy(from, to, size, NULL) :
				      parcel_copy_sparse(from, to, size)) < 0 ||
	    give_away(tree, to, "") < 0)
		return -1;
	return set_mode_and_time(to, entry->header.mode, mtime_of(entry));
}

static int put_file(const struct tree *tree, const struct parcel_entry *entry, int from, int folder,
		    const char *name)
{
	scoped_fd fd = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

	if (fd < 0 && errno == EOPNOTSUPP) {
		scoped_heap char *part = free_part_name(folder);

		fd = openat(folder, part, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		return finish_part(fill(tree, entry, from, fd), folder, part, name);
	}

	scoped_heap char *link = xasprintf("/proc/self/fd/%d", fd);
	return fill(tree, entry, from, fd) ?:
		       publish(&(struct source){ false, AT_FDCWD, link, AT_SYMLINK_FOLLOW }, folder,
			       name);
}

static int put_hard_link(const struct tree *tree, const char *target, int folder, const char *name)
{
	struct source source = { 0 };
	scoped_fd target_folder = walk(tree, target, split(target, &source.name), false);

	source.folder = target_folder;
	return target_folder < 0 ? -1 : publish(&source, folder, name);
}

static int put_folder(struct tree *tree, const struct parcel_entry *entry, int folder,
		      const char *name)
{
	if (mkdirat(folder, name, 0700) == 0) {
		tree_defer_mode(tree, entry);
		return give_away(tree, folder, name);
	}

	scoped_fd old = errno == EEXIST ? openat(folder, name, O_PATH | FOLDER_FLAGS) : -1;
	return old < 0 ? -1 : 0;
}

int tree_put(struct tree *tree, const struct parcel_entry *entry, int from)
{
	const char *name;
	const int folder = find(tree, entry->path, &name, true);

	if (folder < 0)
		return -1;
	switch (entry->header.type) {
	case PARCEL_FOLDER:
		return put_folder(tree, entry, folder, name);
	case PARCEL_FILE:
		return put_file(tree, entry, from, folder, name);
	case PARCEL_SYMLINK:
		return publish(&(struct source){ true, .name = entry->target }, folder, name) ?:
			       give_away(tree, folder, name);
	case PARCEL_HARD_LINK:
		return put_hard_link(tree, entry->target, folder, name);
	default:
		errno = EINVAL;
		return -1;
	}
}

int tree_remove(struct tree *tree, const char *path, bool is_folder)
{
	const char *name;
	const int folder = tree_find(tree, path, &name);

	return folder < 0 ? -1 : unlinkat(folder, name, is_folder ? AT_REMOVEDIR : 0);
}

void tree_defer_mode(struct tree *tree, const struct parcel_entry *folder)
{
	const struct due_mode due = { xstrdup(folder->path), folder->header.mode,
				      mtime_of(folder) };

	buffer_append(&tree->due_modes, &due, sizeof(due));
}

int tree_apply_modes(struct tree *tree, struct err *e)
{
	const struct due_mode *due = (struct due_mode *)tree->due_modes.bytes;

	for (size_t i = tree->due_modes.len / sizeof(*due); i--;) {
		const char *name;
		const int parent = tree_find(tree, due[i].path, &name);
		scoped_fd fd = parent < 0 ? -1 : openat(parent, name, O_RDONLY | FOLDER_FLAGS);
		struct stat st;

		/* A parcel knows nothing of a shared folder's set-gid or sticky bit. */
		if (fd < 0 || fstat(fd, &st) < 0 ||
		    set_mode_and_time(fd, due[i].mode | (st.st_mode & (S_ISGID | S_ISVTX)),
				      due[i].mtime) < 0)
			return fail_errno(e, "set the mode of %s", due[i].path);
	}
	return 0;
}
