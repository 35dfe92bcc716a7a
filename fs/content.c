/* The requests that read and write an open file. */
#include <string.h>
#include <sys/uio.h>

#include "fs/attributes.h"
#include "fs/connection.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/locks.h"
#include "fs/quota.h"

#define COPIED_READ_MAX (16 * KiB) /* beyond which the extra frame costs less than the copies */

static int open_file_of(const struct request *request, bool writes)
{
	struct node *node = request->node;
	struct stat st;

	if (node->type != DT_REG)
		return node->type == DT_DIR ? -EISDIR : -EINVAL;
	if (!node->opens)
		return -EBADF;

	const int fd = locks_are_lost(node) ? -EIO : descriptors_get(node, writes);
	/* Only in these cases does the guard's verdict depend on who wrote last. */
	if (fd >= 0 && writes && (node->is_own || server.has_secrets) && fstat(fd, &st) == 0)
		attributes_note_host_change(node, &st);
	return fd;
}

int handle_read(struct request *request)
{
	const struct fuse_read_in *in = &request->in.read;
	const int opened = open_file_of(request, false);
	struct stat st;
	const int fd = opened < 0 ? opened : guard_file_to_read(request->node, opened, &st);

	if (fd < 0)
		return fd;
	if (in->offset > INT64_MAX ||
	    sizeof(struct fuse_out_header) + in->size > request->address.room)
		return -EINVAL;

	const size_t len = min_u64(in->size, st.st_size - min_u64(st.st_size, in->offset));
	if (len <= COPIED_READ_MAX)
		return checked(pread(fd, request->out, min_u64(in->size, COPIED_READ_MAX),
				     (off_t)in->offset));
	connection_reply_file(&request->address, fd, in->offset, len);
	return REPLY_LATER;
}

/* How much of an append a killed server has made. */
static size_t appended_before(const struct request *request, int fd)
{
	const size_t len = request->in.write.size;
	scoped_heap uint8_t *there = xzalloc(len + 1);
	const ssize_t got = pread(fd, there, len, (off_t)table->header.progress - 1);

	return got > 0 && memcmp(there, request->data, got) == 0 ? got : 0;
}

static int append(const struct request *request, int fd)
{
	const size_t len = request->in.write.size;
	const bool has_begun = request->is_repeat && table->header.progress;
	const size_t done = has_begun ? appended_before(request, fd) : 0;
	const struct iovec rest = { (void *)(request->data + done), len - done };

	if (!done)
		table->header.progress = 1 + lseek(fd, 0, SEEK_END);

	const int written = checked(pwritev2(fd, &rest, 1, 0, RWF_APPEND));
	return written < 0 ? written : (int)done + written;
}

/* Opens the file for writing, as resize->fd. After a success, call quota_end_resize(). */
static int begin_write(const struct request *request, struct resize *resize, uint64_t end,
		       bool appends)
{
	resize->fd = open_file_of(request, true);
	if (resize->fd < 0)
		return resize->fd;
	return quota_begin_resize(resize, end, appends);
}

int handle_write(struct request *request)
{
	const struct fuse_write_in *in = &request->in.write;
	const bool appends = (in->flags & O_APPEND) && !(in->write_flags & FUSE_WRITE_CACHE);
	struct resize resize = { .node = request->node };
	int result = request_begin_change(request);

	if (in->size > request->data_len || !range_fits(in->offset, in->size, INT64_MAX))
		return -EINVAL;
	if (result < 0)
		return result;
	result = begin_write(request, &resize, (appends ? 0 : in->offset) + in->size, appends);
	if (result < 0)
		return result;
	if (in->write_flags & FUSE_WRITE_KILL_SUIDGID)
		attributes_drop_privileges(request->node, resize.fd);
	if (appends)
		result = append(request, resize.fd);
	else
		result = checked(pwrite(resize.fd, request->data, in->size, (off_t)in->offset));
	quota_end_resize(&resize);
	attributes_note_own_change(request->node, resize.fd);
	if (result < 0)
		return result;
	*(struct fuse_write_out *)request->out = (struct fuse_write_out){ .size = result };
	return sizeof(struct fuse_write_out);
}

int handle_fallocate(struct request *request)
{
	const struct fuse_fallocate_in *in = &request->in.fallocate;
	const bool keeps_size = in->mode & FALLOC_FL_KEEP_SIZE;
	struct resize resize = { .node = request->node };
	int result = request_begin_change(request);
	uint64_t len = in->length;

	if (in->mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;
	if (!range_fits(in->offset, len, INT64_MAX))
		return -EFBIG;
	if (result < 0)
		return result;
	result = begin_write(request, &resize, keeps_size ? 0 : in->offset + len, false);
	if (result < 0)
		return result;
	/* A volume counts sizes, and so must not hold space beyond a file's end. */
	if (keeps_size && node_mount(request->node)->is_volume)
		len = min_u64(len, resize.before - min_u64(resize.before, in->offset));
	result = 0;
	if (len)
		result =
			checked(fallocate(resize.fd, (int)in->mode, (off_t)in->offset, (off_t)len));
	quota_end_resize(&resize);
	attributes_note_own_change(request->node, resize.fd);
	return result;
}

int handle_lseek(struct request *request)
{
	const struct fuse_lseek_in *in = &request->in.lseek;
	const int opened = open_file_of(request, false);
	struct stat st;
	const int fd = opened < 0 ? opened : guard_file_to_read(request->node, opened, &st);

	if (fd < 0)
		return fd;

	const off_t offset = lseek(fd, (off_t)in->offset, (int)in->whence);
	*(struct fuse_lseek_out *)request->out = (struct fuse_lseek_out){ .offset = offset };
	return offset < 0 ? -errno : (int)sizeof(struct fuse_lseek_out);
}

int handle_fsync(struct request *request)
{
	const int fd = request->node->opens ? descriptors_get(request->node, false) : -EBADF;

	if (fd < 0)
		return fd;
	if (request->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC)
		return checked(fdatasync(fd));
	return checked(fsync(fd));
}

int handle_syncfs(struct request *request)
{
	int result = 0;

	for (struct mount *mount = server.mounts; mount < server.mounts + server.mount_count;
	     mount++) {
		if (!mount->has_changed || mount->fd < 0)
			continue;

		scoped_fd fd = host_reopen(mount->fd, O_RDONLY);
		mount->has_changed = false;
		if (fd >= 0 && (mount->is_file ? fsync(fd) : syncfs(fd)) < 0)
			result = -errno;
	}
	return result;
}
