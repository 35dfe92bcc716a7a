#include "fs/host_files.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "base/text.h"
#include "fs/volume_files.h"
#include "proto/archive/index.h"

#define PENDING_DIRS_MAX (64 * MiB)

static int open_beneath(int dir, const char *path, int flags)
{
	const struct open_how how = { .flags = flags | O_NOFOLLOW | O_CLOEXEC,
				      .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
	const int fd = checked(syscall(SYS_openat2, dir, path, &how, sizeof(how)));

	/* A folder on the way has become something else. */
	return fd == -ELOOP || fd == -ENOTDIR || fd == -EXDEV ? -ENOENT : fd;
}

int host_open(const struct mount *mount, const char *path, int flags)
{
	scoped_fd partway = -1;
	int dir = mount->fd;

	if (dir < 0)
		return -ENOENT;
	if (mount->is_file)
		return checked(fcntl(dir, F_DUPFD_CLOEXEC, 0));
	/* A guest can go deeper than one call can, from a working folder. */
	while (strlen(path) >= PATH_MAX) {
		const char *slash = memrchr(path, '/', PATH_MAX);
		scoped_heap char *start = xasprintf("%.*s", (int)(slash - path), path);

		dir = open_beneath(dir, start, O_PATH | O_DIRECTORY);
		if (dir < 0)
			return dir;
		fd_drop(&partway);
		partway = dir;
		path = slash + 1;
	}
	return open_beneath(dir, path, flags);
}

int host_stat(const struct mount *mount, int fd, struct stat *st)
{
	if (fstat(fd, st) < 0)
		return -errno;
	if (mount->is_volume)
		volume_apply_stored(fd, st);
	return 0;
}

static int with_stat(const struct mount *mount, int opened, struct stat *st)
{
	scoped_fd fd = opened;
	const int result = fd < 0 ? fd : host_stat(mount, fd, st);

	return result < 0 ? result : fd_take(&fd);
}

int host_find(const struct mount *mount, const char *path, struct stat *st)
{
	return with_stat(mount, host_open(mount, path, O_PATH), st);
}

int host_find_node(const struct node *node, struct stat *st)
{
	scoped_heap char *path = node_path(node);
	scoped_fd fd = path ? host_find(node_mount(node), path, st) : -ENOENT;

	if (fd == -ENOENT || (fd >= 0 && !node_matches(node, st)))
		return node_is_top(node) ? -ENOENT : -ESTALE;
	return fd_take(&fd);
}

int place_open(struct place *place, struct node *dir, const char *name)
{
	scoped_heap char *dir_path = node_path(dir);

	if (!dir_path)
		return -ENOENT;
	*place = (struct place){
		.dir = dir,
		.name = name,
		.path = path_join(dir_path, name),
		.dir_fd = host_open(node_mount(dir), dir_path, O_PATH | O_DIRECTORY),
	};
	if (strlen(place->path) >= NODE_PATH_MAX)
		return -ENAMETOOLONG;
	return place->dir_fd < 0 ? place->dir_fd : 0;
}

void place_close(struct place *place)
{
	fd_drop(&place->dir_fd);
	free(place->path);
}

int place_find(const struct place *place, struct stat *st)
{
	return with_stat(node_mount(place->dir), open_beneath(place->dir_fd, place->name, O_PATH),
			 st);
}

char *host_read_link(const struct mount *mount, int fd)
{
	char target[PATH_MAX];
	const ssize_t len = readlinkat(fd, "", target, sizeof(target) - 1);

	if (len < 0)
		return NULL;
	target[len] = '\0';
	return xstrdup(mount->is_volume ? volume_link_target(target, NULL) : target);
}

const char *own_fd_path(int fd)
{
	static char path[PATH_MAX];
	char *end = stpcpy(stpcpy(path, server.own_fds), "/");

	*text_put_number(end, fd) = '\0';
	return path;
}

int host_reopen(int fd, int flags)
{
	return checked(open(own_fd_path(fd), flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

int host_list(const struct mount *mount, const char *path, visit_fn *visit, void *context)
{
	scoped_fd dir = host_open(mount, path, O_RDONLY | O_DIRECTORY);
	scoped_heap char *entries = xrealloc(NULL, 32 * KiB);
	int len = dir;

	while (len >= 0 && (len = checked(getdents64(dir, entries, 32 * KiB))) > 0) {
		for (int at = 0; at < len; at += ((struct dirent64 *)(entries + at))->d_reclen) {
			const char *name = ((struct dirent64 *)(entries + at))->d_name;
			struct stat st;

			if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
				continue;

			scoped_heap char *child = path_join(path, name);
			scoped_fd fd = with_stat(mount, open_beneath(dir, name, O_PATH), &st);
			if (fd == -ENOENT)
				continue;

			const int result = fd < 0 ? fd : visit(context, child, fd, &st);
			if (result < 0)
				return result;
		}
	}
	return len;
}

struct walk {
	visit_fn *visit;
	void *context;
	struct buffer pending; /* the paths of the folders that are still to be listed */
};

static int visit_and_remember(void *context, const char *path, int fd, const struct stat *st)
{
	struct walk *walk = context;

	if (strlen(path) >= NODE_PATH_MAX)
		return -ENAMETOOLONG;
	if (walk->pending.len > PENDING_DIRS_MAX)
		return -ENOMEM;
	if (S_ISDIR(st->st_mode))
		buffer_append(&walk->pending, path, strlen(path) + 1);
	return walk->visit(walk->context, path, fd, st);
}

int host_walk(const struct mount *mount, const char *path, visit_fn *visit, void *context)
{
	struct walk walk = { .visit = visit, .context = context };
	int result = host_list(mount, path, visit_and_remember, &walk);

	while (result == 0 && walk.pending.len) {
		const char *all = (char *)walk.pending.bytes;
		const char *before = memrchr(all, '\0', walk.pending.len - 1);
		scoped_heap char *next = xstrdup(before ? before + 1 : all);

		walk.pending.len -= strlen(next) + 1;
		result = host_list(mount, next, visit_and_remember, &walk);
	}
	buffer_free(&walk.pending);
	return result;
}
