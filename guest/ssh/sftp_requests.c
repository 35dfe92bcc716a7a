#include "guest/ssh/sftp_requests.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/dir.h"
#include "base/fd.h"
#include "guest/ssh/sftp_listing.h"

#define HANDLES_MAX 512

enum {
	OPEN_READ = 1,
	OPEN_WRITE = 2,
	OPEN_APPEND = 4,
	OPEN_CREATE = 8,
	OPEN_TRUNCATE = 16,
	OPEN_EXCLUSIVE = 32,
};

static struct sftp_handle handles[HANDLES_MAX];

struct sftp_handle *sftp_find_handle(struct sftp_bytes name)
{
	uint32_t index;

	if (name.len != sizeof(index))
		return NULL;
	memcpy(&index, name.bytes, sizeof(index));
	return index < HANDLES_MAX && handles[index].is_open ? &handles[index] : NULL;
}

static mode_t mode_or(const struct sftp_attrs *attrs, mode_t otherwise)
{
	return attrs->flags & SFTP_HAS_MODE ? attrs->mode : otherwise;
}

static int open_handle(const struct sftp_request *request, int flags, struct buffer *reply)
{
	uint32_t index = 0;

	while (index < HANDLES_MAX && handles[index].is_open)
		index++;
	if (index == HANDLES_MAX) {
		errno = EMFILE;
		return -1;
	}

	scoped_fd fd = open(request->paths[0], flags | O_NOCTTY, mode_or(&request->attrs, 0666));
	if (fd < 0)
		return -1;

	DIR *dir = flags & O_DIRECTORY ? fdopendir(fd) : NULL;
	if ((flags & O_DIRECTORY) && !dir)
		return -1;
	handles[index] = (struct sftp_handle){ .is_open = true, .fd = fd_take(&fd), .dir = dir };
	sftp_begin(reply, SFTP_HANDLE, request->id);
	sftp_put_bytes(reply, &index, sizeof(index));
	return 0;
}

static int open_file(const struct sftp_request *request, struct buffer *reply)
{
	const uint64_t wanted = request->numbers[0];
	int flags = O_RDONLY;

	if (wanted & OPEN_WRITE)
		flags = wanted & OPEN_READ ? O_RDWR : O_WRONLY;
	flags |= wanted & OPEN_APPEND ? O_APPEND : 0;
	flags |= wanted & OPEN_CREATE ? O_CREAT : 0;
	flags |= wanted & OPEN_TRUNCATE ? O_TRUNC : 0;
	flags |= wanted & OPEN_EXCLUSIVE ? O_EXCL : 0;
	return open_handle(request, flags, reply);
}

static int open_dir(const struct sftp_request *request, struct buffer *reply)
{
	return open_handle(request, O_RDONLY | O_DIRECTORY, reply);
}

static int close_handle(const struct sftp_request *request, struct buffer *reply)
{
	struct sftp_handle *handle = request->handle;

	handle->is_open = false;
	return handle->dir ? closedir(handle->dir) : close(handle->fd);
}

static int read_file(const struct sftp_request *request, struct buffer *reply)
{
	static uint8_t data[SFTP_DATA_MAX];
	const size_t len = min_u64(request->numbers[1], sizeof(data));
	const ssize_t got = pread(request->handle->fd, data, len, (off_t)request->numbers[0]);

	if (got == 0)
		errno = 0;
	if (got <= 0)
		return -1;
	sftp_begin(reply, SFTP_DATA, request->id);
	sftp_put_bytes(reply, data, got);
	return 0;
}

static int write_file(const struct sftp_request *request, struct buffer *reply)
{
	return pwrite_all(request->handle->fd, request->data.bytes, request->data.len,
			  (off_t)request->numbers[0]);
}

static int sync_file(const struct sftp_request *request, struct buffer *reply)
{
	return fsync(request->handle->fd);
}

static int read_dir(const struct sftp_request *request, struct buffer *reply)
{
	if (!request->handle->dir) {
		errno = ENOTDIR;
		return -1;
	}
	sftp_begin(reply, SFTP_NAME, request->id);
	return sftp_put_listing(reply, request->handle->dir);
}

static int reply_attrs(const struct sftp_request *request, int dir, int flags, struct buffer *reply)
{
	struct stat st;

	if (fstatat(dir, request->paths[0] ?: "", &st, flags) < 0)
		return -1;
	sftp_begin(reply, SFTP_ATTRS, request->id);
	sftp_put_attrs(reply, &st);
	return 0;
}

static int stat_path(const struct sftp_request *request, struct buffer *reply)
{
	return reply_attrs(request, AT_FDCWD, 0, reply);
}

static int stat_link(const struct sftp_request *request, struct buffer *reply)
{
	return reply_attrs(request, AT_FDCWD, AT_SYMLINK_NOFOLLOW, reply);
}

static int stat_handle(const struct sftp_request *request, struct buffer *reply)
{
	return reply_attrs(request, request->handle->fd, AT_EMPTY_PATH, reply);
}

/* The owner changes last, since a user may not change it, and the rest should then still apply. */
static int set_attrs(const char *path, const struct sftp_attrs *attrs, int flags)
{
	const struct timespec times[] = { { attrs->atime }, { attrs->mtime } };

	if ((attrs->flags & SFTP_HAS_SIZE) && truncate(path, (off_t)attrs->size) < 0)
		return -1;
	if ((attrs->flags & SFTP_HAS_MODE) && fchmodat(AT_FDCWD, path, attrs->mode, flags) < 0)
		return -1;
	if ((attrs->flags & SFTP_HAS_TIMES) && utimensat(AT_FDCWD, path, times, flags) < 0)
		return -1;
	if (attrs->flags & SFTP_HAS_OWNER)
		return fchownat(AT_FDCWD, path, attrs->uid, attrs->gid, flags);
	return 0;
}

static int set_path_attrs(const struct sftp_request *request, struct buffer *reply)
{
	return set_attrs(request->paths[0], &request->attrs, 0);
}

static int set_link_attrs(const struct sftp_request *request, struct buffer *reply)
{
	if (request->attrs.flags & SFTP_HAS_SIZE) {
		errno = EINVAL;
		return -1;
	}
	return set_attrs(request->paths[0], &request->attrs, AT_SYMLINK_NOFOLLOW);
}

/* scp truncates a file that it has just made read-only, which only the descriptor allows. */
static int set_handle_attrs(const struct sftp_request *request, struct buffer *reply)
{
	scoped_heap char *path = xasprintf("/proc/self/fd/%d", request->handle->fd);
	struct sftp_attrs attrs = request->attrs;

	if ((attrs.flags & SFTP_HAS_SIZE) && ftruncate(request->handle->fd, (off_t)attrs.size) < 0)
		return -1;
	attrs.flags &= ~SFTP_HAS_SIZE;
	return set_attrs(path, &attrs, 0);
}

static int remove_file(const struct sftp_request *request, struct buffer *reply)
{
	return unlink(request->paths[0]);
}

static int make_dir(const struct sftp_request *request, struct buffer *reply)
{
	return mkdir(request->paths[0], mode_or(&request->attrs, 0777));
}

static int remove_dir(const struct sftp_request *request, struct buffer *reply)
{
	return rmdir(request->paths[0]);
}

static int rename_over(const struct sftp_request *request, struct buffer *reply)
{
	return rename(request->paths[0], request->paths[1]);
}

/* Some file systems lack RENAME_NOREPLACE. The kernel has then found the new name free. */
static int rename_to_new(const struct sftp_request *request, struct buffer *reply)
{
	char *const *paths = request->paths;

	if (renameat2(AT_FDCWD, paths[0], AT_FDCWD, paths[1], RENAME_NOREPLACE) == 0)
		return 0;
	return errno == EINVAL ? rename_over(request, reply) : -1;
}

/* The target comes first. OpenSSH reversed the draft's order, and clients have followed it. */
static int make_symlink(const struct sftp_request *request, struct buffer *reply)
{
	return symlink(request->paths[0], request->paths[1]);
}

static int make_hard_link(const struct sftp_request *request, struct buffer *reply)
{
	return link(request->paths[0], request->paths[1]);
}

static int reply_name(const struct sftp_request *request, const char *name, struct buffer *reply)
{
	sftp_begin(reply, SFTP_NAME, request->id);
	sftp_put_number(reply, 1, 4);
	sftp_put_text(reply, name);
	sftp_put_text(reply, name);
	sftp_put_attrs(reply, NULL);
	return 0;
}

static int read_link(const struct sftp_request *request, struct buffer *reply)
{
	char target[PATH_MAX + 1] = "";

	if (readlink(request->paths[0], target, PATH_MAX) < 0)
		return -1;
	return reply_name(request, target, reply);
}

/* Clients also resolve the name of what they are about to create. */
static int resolve_path(const struct sftp_request *request, struct buffer *reply)
{
	scoped_heap char *real = path_real(*request->paths[0] ? request->paths[0] : ".", true);

	return reply_name(request, real, reply);
}

static int reply_numbers(const struct sftp_request *request, const uint64_t *numbers, size_t count,
			 struct buffer *reply)
{
	sftp_begin(reply, SFTP_EXTENDED_REPLY, request->id);
	for (size_t i = 0; i < count; i++)
		sftp_put_number(reply, numbers[i], 8);
	return 0;
}

static int stat_file_system(const struct sftp_request *request, struct buffer *reply)
{
	struct statvfs fs;

	if ((request->handle ? fstatvfs(request->handle->fd, &fs) :
			       statvfs(request->paths[0], &fs)) < 0)
		return -1;

	const uint64_t flags = fs.f_flag & (ST_RDONLY | ST_NOSUID); /* SFTP has the same bits */
	const uint64_t numbers[] = { fs.f_bsize,  fs.f_frsize, fs.f_blocks, fs.f_bfree,
				     fs.f_bavail, fs.f_files,  fs.f_ffree,  fs.f_favail,
				     fs.f_fsid,	  flags,       fs.f_namemax };
	return reply_numbers(request, numbers, ARRAY_SIZE(numbers), reply);
}

static int report_limits(const struct sftp_request *request, struct buffer *reply)
{
	const uint64_t limits[] = { SFTP_PACKET_MAX, SFTP_DATA_MAX, SFTP_DATA_MAX, HANDLES_MAX };

	return reply_numbers(request, limits, ARRAY_SIZE(limits), reply);
}

const struct sftp_operation sftp_operations[] = {
	{ SFTP_OPEN, "p4a", open_file },
	{ SFTP_CLOSE, "h", close_handle },
	{ SFTP_READ, "h84", read_file },
	{ SFTP_WRITE, "h8d", write_file },
	{ SFTP_LSTAT, "p", stat_link },
	{ SFTP_FSTAT, "h", stat_handle },
	{ SFTP_SETSTAT, "pa", set_path_attrs },
	{ SFTP_FSETSTAT, "ha", set_handle_attrs },
	{ SFTP_OPENDIR, "p", open_dir },
	{ SFTP_READDIR, "h", read_dir },
	{ SFTP_REMOVE, "p", remove_file },
	{ SFTP_MKDIR, "pa", make_dir },
	{ SFTP_RMDIR, "p", remove_dir },
	{ SFTP_REALPATH, "p", resolve_path },
	{ SFTP_STAT, "p", stat_path },
	{ SFTP_RENAME, "pp", rename_to_new },
	{ SFTP_READLINK, "p", read_link },
	{ SFTP_SYMLINK, "pp", make_symlink },
	{ SFTP_EXTENDED, "pp", rename_over, "posix-rename@openssh.com", "1" },
	{ SFTP_EXTENDED, "p", stat_file_system, "statvfs@openssh.com", "2" },
	{ SFTP_EXTENDED, "h", stat_file_system, "fstatvfs@openssh.com", "2" },
	{ SFTP_EXTENDED, "pp", make_hard_link, "hardlink@openssh.com", "1" },
	{ SFTP_EXTENDED, "h", sync_file, "fsync@openssh.com", "1" },
	{ SFTP_EXTENDED, "pa", set_link_attrs, "lsetstat@openssh.com", "1" },
	{ SFTP_EXTENDED, "", report_limits, "limits@openssh.com", "1" },
	{ 0 },
};
