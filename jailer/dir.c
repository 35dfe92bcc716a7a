#include "jailer/dir.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "jailer/undo_log.h"

int dir_open_given(struct dir *out, const char *path, struct err *e)
{
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return fail_errno(e, "open the folder %s", path);
	*out = (struct dir){ .fd = fd, .path = xstrdup(path) };
	return 0;
}

int dir_open(struct dir *out, const struct dir *parent, const char *name, struct err *e)
{
	int fd = openat(parent->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0) {
		(void)fail_errno(e, "open the folder %s/%s", parent->path, name);
		if (e->errnum != ENOTDIR)
			return -1;
		return advise(e, "remove the link or file of that name");
	}
	*out = (struct dir){ .fd = fd, .path = xasprintf("%s/%s", parent->path, name) };
	return 0;
}

int dir_make(struct dir *out, const struct dir *parent, const char *name, mode_t mode,
	     struct undo_log *undo, struct err *e)
{
	if (mkdirat(parent->fd, name, mode) == 0)
		undo_log_add(undo, MADE_DIR, parent, name);
	else if (errno != EEXIST)
		return fail_errno(e, "create the folder %s/%s", parent->path, name);
	return dir_open(out, parent, name, e);
}

int dir_lock(const struct dir *dir, struct err *e)
{
	return flock(dir->fd, LOCK_EX) < 0 ? fail_errno(e, "lock %s", dir->path) : 0;
}

void dir_close(struct dir *dir)
{
	fd_drop(&dir->fd);
	free(dir->path);
	dir->path = NULL;
}

int dir_create_file(const struct dir *dir, const char *name, mode_t mode, struct undo_log *undo,
		    struct err *e)
{
	int fd = openat(dir->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

	if (fd < 0)
		return fail_errno(e, "create %s/%s", dir->path, name);
	undo_log_add(undo, MADE_FILE, dir, name);
	return fd;
}

int dir_set(const struct dir *dir, const char *name, const char *value, struct err *e)
{
	if (file_set(dir->fd, name, value) < 0)
		return fail_errno(e, "write '%s' to %s/%s", value, dir->path, name);
	return 0;
}

int dir_check_vacant(const struct dir *own, const char *action, struct err *e)
{
	struct stat root, st;

	if (fstatat(own->fd, "root", &root, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : fail_errno(e, "examine %s/root", own->path);

	scoped_listing *processes = opendir("/proc");
	if (!processes)
		return fail_errno(e, "list /proc");
	for (const struct dirent *entry; (entry = readdir(processes));) {
		scoped_heap char *its_root = xasprintf("/proc/%s/root", entry->d_name);

		if (isdigit((unsigned char)entry->d_name[0]) && stat(its_root, &st) == 0 &&
		    st.st_dev == root.st_dev && st.st_ino == root.st_ino)
			return fail(e, "%s %s: process %s is running in it; end that first", action,
				    own->path, entry->d_name);
	}
	return 0;
}
