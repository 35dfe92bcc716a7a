#include "snapshot/output_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/fd.h"
#include "base/file_ref.h"

int output_lock_for_reading(int fd, struct err *e)
{
	if (fd_lock(fd, F_RDLCK, LOCK_SNAPSHOT) < 0)
		return fail(e, "it cannot be locked, as while a snapshot is being written to it; "
			       "try again when that is done");
	return 0;
}

static int open_in_place(struct output *out, const char *ref, const struct passed_fds *passed,
			 struct err *e)
{
	uint64_t size;
	struct stat st;
	scoped_fd fd = file_ref_open(ref, passed, O_WRONLY, &size, e);

	if (fd < 0)
		return -1;
	if (fstat(fd, &st) < 0)
		return fail_errno(e, "examine %s", ref);
	if (fd_lock(fd, F_WRLCK, LOCK_SNAPSHOT) < 0)
		return fail(e,
			    "%s can only be written in place, and a running VM or this snapshot "
			    "already uses it; choose another file",
			    ref);
	out->old_size = size;
	out->is_device = S_ISBLK(st.st_mode);
	out->device = st.st_dev;
	out->inode = st.st_ino;
	out->fd = fd_take(&fd);
	return 0;
}

static bool is_replaceable(const struct statx *file, const struct stat *dir)
{
	uid_t self = geteuid();
	bool protected = (dir->st_mode & S_ISVTX) && self != 0 && self != file->stx_uid &&
			 self != dir->st_uid;
	/* An orchestrator links an empty file into a jail to receive what is written there. */
	bool placeholder = file->stx_nlink > 1 && file->stx_size == 0;

	return S_ISREG(file->stx_mode) && !(file->stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
	       !protected && !placeholder;
}

static bool is_a_drive(const char *path)
{
	scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd >= 0 && fd_is_locked_as_drive(fd);
}

/* Returns 1 with a temporary file beside @path, 0 if @path must be written in place, or -1. */
static int open_beside(struct output *out, const char *path, struct err *e)
{
	scoped_heap char *for_dir = xstrdup(path), *for_name = xstrdup(path);
	struct statx old;
	struct stat dir;
	uint64_t random;

	bool exists = statx(AT_FDCWD, path, 0, STATX_BASIC_STATS, &old) == 0;
	if (!exists && (errno != ENOENT || !*path || path[strlen(path) - 1] == '/'))
		return fail_errno(e, "create %s", path);

	scoped_fd dir_fd = open(dirname(for_dir), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir_fd < 0 || fstat(dir_fd, &dir) < 0)
		return exists ? 0 : fail_errno(e, "create %s", path);
	if (exists && !is_replaceable(&old, &dir))
		return 0;
	if (exists && is_a_drive(path))
		return fail(e, "%s is in use as a drive; choose another file", path);
	if (getrandom(&random, sizeof(random), 0) < 0)
		return fail_errno(e, "choose a temporary name for %s", path);

	scoped_heap char *temporary = xasprintf(".wick-%016" PRIx64 ".part", random);
	out->fd = openat(dir_fd, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			 exists ? old.stx_mode & ACCESSPERMS : 0600);
	if (out->fd < 0) {
		bool dir_is_closed = errno == EACCES || errno == EPERM || errno == EROFS;

		return exists && dir_is_closed ? 0 : fail_errno(e, "create %s", path);
	}
	out->dir_fd = fd_take(&dir_fd);
	out->name = xstrdup(basename(for_name));
	out->temporary_name = xstrdup(temporary);
	out->device = dir.st_dev;
	out->inode = dir.st_ino;
	return 1;
}

int output_open(struct output *out, const char *ref, const struct passed_fds *passed, struct err *e)
{
	if (file_ref_is_passed(ref))
		return open_in_place(out, ref, passed, e);

	/* A symbolic link stays, and its target is replaced. */
	scoped_heap char *resolved = realpath(ref, NULL);
	int result = open_beside(out, resolved ?: ref, e);

	if (result == 0)
		return open_in_place(out, ref, passed, e);
	return result < 0 ? -1 : 0;
}

int output_open_to_merge(struct output *out, const char *ref, const struct passed_fds *passed,
			 uint64_t size, struct err *e)
{
	struct stat st;

	if (stat(ref, &st) == 0 && (uint64_t)st.st_size == size)
		return open_in_place(out, ref, passed, e);
	return output_open(out, ref, passed, e);
}

bool output_same(const struct output *a, const struct output *b)
{
	return a->device == b->device && a->inode == b->inode &&
	       (!a->name || !b->name || strcmp(a->name, b->name) == 0);
}

int output_reset(struct output *out, uint64_t size, struct err *e)
{
	if (!out->is_device && (ftruncate(out->fd, 0) < 0 || ftruncate(out->fd, (off_t)size) < 0))
		return fail_errno(e, "resize");
	return 0;
}

static int sync_dir(const struct output *out, struct err *e)
{
	/* EINVAL: this file system has no way to do it. */
	return fsync(out->dir_fd) < 0 && errno != EINVAL ? fail_errno(e, "sync its folder") : 0;
}

int output_discard_old(struct output *out, struct err *e)
{
	static const char zeros[512];

	if (out->name && unlinkat(out->dir_fd, out->name, 0) < 0 && errno != ENOENT)
		return fail_errno(e, "remove the old one");
	if (out->is_device && pwrite_all(out->fd, zeros, sizeof(zeros), 0) < 0)
		return fail_errno(e, "write");
	if (output_reset(out, 0, e) < 0)
		return -1;
	return out->name ? sync_dir(out, e) : output_sync(out, e);
}

int output_sync(struct output *out, struct err *e)
{
	return fsync(out->fd) < 0 ? fail_errno(e, "sync") : 0;
}

int output_publish(struct output *out, struct err *e)
{
	if (!out->temporary_name)
		return 0;
	if (renameat(out->dir_fd, out->temporary_name, out->dir_fd, out->name) < 0)
		return fail_errno(e, "rename into place");
	free(out->temporary_name);
	out->temporary_name = NULL;
	return sync_dir(out, e);
}

void output_close(struct output *out)
{
	if (out->temporary_name)
		unlinkat(out->dir_fd, out->temporary_name, 0);
	if (out->fd >= 0 && !out->name)
		fd_lock(out->fd, F_UNLCK, LOCK_SNAPSHOT); /* a caller may keep it open */
	fd_drop(&out->fd);
	fd_drop(&out->dir_fd);
	free(out->name);
	free(out->temporary_name);
}
