#include "base/dir.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"

#define OPEN_DIRS_MAX 32

int make_dirs(char *path, mode_t mode)
{
	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return 0;
	for (char *slash = *path ? strchr(path + 1, '/') : NULL; slash;
	     slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		int result = access(path, F_OK) == 0 ? 0 : mkdir(path, mode);
		*slash = '/';
		if (result < 0 && errno != EEXIST)
			return -1;
	}
	return mkdir(path, mode) < 0 && errno != EEXIST ? -1 : 0;
}

DIR *listing_open(int parent, const char *path)
{
	scoped_fd fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return NULL;

	DIR *listing = fdopendir(fd);
	if (listing)
		fd_take(&fd);
	return listing;
}

const char *listing_next(DIR *listing)
{
	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return entry->d_name;
	}
	return NULL;
}

int listing_fd(DIR *listing)
{
	return listing ? dirfd(listing) : -1;
}

void dir_remove(int parent, const char *name, int depth_max)
{
	if (unlinkat(parent, name, 0) == 0 || errno != EISDIR || !depth_max)
		return;

	scoped_listing *listing = listing_open(parent, name);
	for (const char *child; (child = listing_next(listing));)
		dir_remove(listing_fd(listing), child, depth_max - 1);
	unlinkat(parent, name, AT_REMOVEDIR);
}

/* A folder that lies too deep is moved up into @top, and counted in @moved. */
static void remove_or_move_up(int top, int parent, const char *name, int depth, uint64_t *moved)
{
	if (unlinkat(parent, name, 0) == 0 || errno != EISDIR)
		return;
	if (faccessat(parent, name, R_OK | W_OK | X_OK, 0) < 0 &&
	    fchmodat(parent, name, 0700, 0) < 0)
		return;
	if (depth == OPEN_DIRS_MAX) {
		scoped_heap char *new_name = xasprintf("moved.%ju.%ju", (uintmax_t)realtime_ns(),
						       (uintmax_t)*moved);

		*moved += renameat(parent, name, top, new_name) == 0;
		return;
	}

	scoped_listing *listing = listing_open(parent, name);
	for (const char *child; (child = listing_next(listing));)
		remove_or_move_up(depth ? top : listing_fd(listing), listing_fd(listing), child,
				  depth + 1, moved);
	unlinkat(parent, name, AT_REMOVEDIR);
}

void dir_remove_deep(int parent, const char *name)
{
	for (uint64_t moved = 1; moved;) {
		moved = 0;
		remove_or_move_up(-1, parent, name, 0, &moved);
	}
}

char *path_real(const char *path, bool follows_last_name)
{
	scoped_heap char *for_dir = xstrdup(path), *for_name = xstrdup(path);
	const char *dir = dirname(for_dir), *name = basename(for_name);
	const bool is_plain = strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
	char *real = follows_last_name || !is_plain ? realpath(path, NULL) : NULL;

	if (real || strcmp(dir, path) == 0)
		return real ?: xstrdup(path);

	scoped_heap char *above = path_real(dir, true);
	return xasprintf("%s/%s", strcmp(above, "/") == 0 ? "" : above, name);
}
