#include "fs/attributes.h"

#include <string.h>
#include <sys/statfs.h>
#include <xxhash.h>

#include "fs/changes.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/quota.h"
#include "fs/request.h"
#include "fs/retries.h"
#include "fs/volume_files.h"
#include "proto/volume.h"

#define WATCHED_NS (24 * 3600 * NS_PER_S)
#define UNWATCHED_NS (900 * NS_PER_MS)
#define IO_SIZE (128 * KiB) /* programs size their buffers by it */

uint64_t attributes_stamp(const struct stat *st)
{
	const uint64_t parts[] = { st->st_ino, S_ISLNK(st->st_mode) ? 0 : st->st_size, st->st_nlink,
				   from_timespec(st->st_ctim), from_timespec(st->st_mtim) };

	return XXH64(parts, sizeof(parts), 0);
}

static void set_stamp(struct node *node, const struct stat *st)
{
	node->stamp = attributes_stamp(st);
	node->ctime_ns = from_timespec(st->st_ctim);
	node->dev = st->st_dev;
}

void attributes_note_host_change(struct node *node, const struct stat *st)
{
	if (node->stamp != attributes_stamp(st))
		changes_note_foreign(node);
}

void attributes_note_own_change(struct node *node, int fd)
{
	struct stat st;

	changes_expect_of(node, IN_MODIFY | IN_ATTRIB);
	if (fstat(fd, &st) == 0)
		set_stamp(node, &st);
}

/* All mounts are one file system to the guest. The lower half stays, since Git's index has it. */
static uint64_t inode_number(const struct node *node, const struct stat *st)
{
	const bool is_nested = st->st_dev != node_mount(node)->dev;
	const uint16_t device = is_nested ? XXH64(&st->st_dev, sizeof(st->st_dev), 0) : 0;

	return st->st_ino ^ (uint64_t)device << 40 ^ (uint64_t)node->mount << 56;
}

static struct fuse_attr describe(struct node *node, int fd, const struct stat *st)
{
	const bool is_volume = node_mount(node)->is_volume;

	if (node->stamp != attributes_stamp(st)) {
		changes_note_foreign(node);
		set_stamp(node, st);
	}
	return (struct fuse_attr){
		.ino = inode_number(node, st),
		.size = guard_shown_size(node, fd, st),
		.blocks = st->st_blocks,
		.atime = st->st_atim.tv_sec,
		.mtime = st->st_mtim.tv_sec,
		.ctime = st->st_ctim.tv_sec,
		.atimensec = st->st_atim.tv_nsec,
		.mtimensec = st->st_mtim.tv_nsec,
		.ctimensec = st->st_ctim.tv_nsec,
		.mode = st->st_mode,
		.nlink = st->st_nlink,
		.uid = is_volume ? st->st_uid : table->header.uid,
		.gid = is_volume ? st->st_gid : table->header.gid,
		.rdev = is_volume ? st->st_rdev : 0,
		.blksize = IO_SIZE,
	};
}

/* An event comes only for the name through which a file was changed. */
static struct timespec attributes_last(const struct node *node, const struct stat *st)
{
	const struct node *watched = node->type == DT_DIR ? node : node_parent(node);

	/*
	 * Linux never looks a mount's root up again, so an open could not refresh a file's size. A
	 * folder is watched from its first use, which the guest shows by asking again.
	 */
	if (node_is_top(node) && (node->type != DT_DIR || !node->extras.is_in_use))
		return to_timespec(0);
	if (!watched || !watched->extras.watch || (node->type != DT_DIR && st->st_nlink > 1))
		return to_timespec(UNWATCHED_NS);
	return to_timespec(WATCHED_NS);
}

int attributes_reply(struct node *node, int fd, const struct stat *st, struct fuse_attr_out *out)
{
	const struct timespec lasts = attributes_last(node, st);

	*out = (struct fuse_attr_out){ .attr_valid = lasts.tv_sec,
				       .attr_valid_nsec = lasts.tv_nsec,
				       .attr = describe(node, fd, st) };
	return sizeof(*out);
}

int attributes_reply_entry(struct node *node, int fd, const struct stat *st,
			   struct fuse_entry_out *out)
{
	const bool is_watched = node_is_top(node) ||
				(node->parent && node_parent(node)->extras.watch);
	const struct timespec name_lasts = to_timespec(is_watched ? WATCHED_NS : UNWATCHED_NS);
	const struct timespec lasts = attributes_last(node, st);

	node->lookups++;
	node->is_unnamed = false;
	*out = (struct fuse_entry_out){ .nodeid = node_id(node),
					.entry_valid = name_lasts.tv_sec,
					.entry_valid_nsec = name_lasts.tv_nsec,
					.attr_valid = lasts.tv_sec,
					.attr_valid_nsec = lasts.tv_nsec,
					.attr = describe(node, fd, st) };
	return sizeof(*out);
}

/* The guest opens a FIFO or a socket by itself, and has a working folder without opening it. */
static int reply_removed(struct node *node, struct fuse_attr_out *out)
{
	const struct stat st = { .st_dev = node->dev,
				 .st_ino = node->ino,
				 .st_mode = DTTOIF(node->type) | 0755,
				 .st_uid = table->header.uid,
				 .st_gid = table->header.gid };

	return attributes_reply(node, -1, &st, out);
}

int handle_getattr(struct request *request)
{
	struct node *node = request->node;
	struct stat st;

	changes_watch(node);

	scoped_fd fd = descriptors_find(node, &st);
	const int looked_up = fd == -ESTALE ? retries_borrow_file(node) : -1;
	if (looked_up >= 0) {
		const int result = host_stat(node_mount(node), looked_up, &st);

		if (result < 0)
			return result;
		return attributes_reply(node, looked_up, &st, request->out);
	}
	if (fd == -ESTALE && node->type != DT_REG && !node_is_top(node) && !node->parent)
		return reply_removed(node, request->out);
	return fd < 0 ? fd : attributes_reply(node, fd, &st, request->out);
}

static mode_t without_privileges(mode_t mode)
{
	return mode & ~(S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
}

void attributes_drop_privileges(const struct node *node, int fd)
{
	struct stat st;

	if (node_mount(node)->is_volume && host_stat(node_mount(node), fd, &st) == 0 &&
	    st.st_mode != without_privileges(st.st_mode)) {
		st.st_mode = without_privileges(st.st_mode);
		(void)!volume_store(fd, &st);
	}
}

static int set_size(struct node *node, uint64_t size)
{
	struct resize resize = { .node = node, .fd = descriptors_get(node, true) };

	if (size > INT64_MAX)
		return -EFBIG;
	if (resize.fd < 0)
		return resize.fd;

	int result = quota_begin_resize(&resize, size, false);
	if (result < 0)
		return result;
	result = checked(ftruncate(resize.fd, (off_t)size));
	quota_end_resize(&resize);
	return result;
}

static int set_host_mode(int fd, mode_t mode)
{
	return checked(fchmodat(AT_FDCWD, own_fd_path(fd), mode & 07777, 0));
}

/* May replace *@fd. */
static int set_stored(struct node *node, const struct fuse_setattr_in *in, int *fd, struct stat *st)
{
	const struct stat was = *st;

	if ((in->valid & FATTR_KILL_SUIDGID) && node->type != DT_DIR)
		st->st_mode = without_privileges(st->st_mode);
	if (in->valid & FATTR_MODE)
		st->st_mode = (st->st_mode & S_IFMT) | (in->mode & 07777);
	st->st_uid = in->valid & FATTR_UID ? in->uid : st->st_uid;
	st->st_gid = in->valid & FATTR_GID ? in->gid : st->st_gid;

	const bool keeps_owner = st->st_uid == was.st_uid && st->st_gid == was.st_gid;
	if (node->type == DT_LNK) {
		const int fresh = keeps_owner ? -1 : volume_chown_link(node, *fd, st);

		if (fresh < 0)
			return keeps_owner ? 0 : fresh;
		fd_drop(fd);
		*fd = fresh;
		node_set_inode(node, st);
		return 0;
	}

	const int result = keeps_owner && st->st_mode == was.st_mode ? 0 : volume_store(*fd, st);
	if (result < 0 || !(in->valid & (FATTR_MODE | FATTR_UID | FATTR_GID)))
		return result;
	return set_host_mode(*fd, volume_host_mode(st->st_mode)); /* which also sets the ctime */
}

static int set_live_mode(const struct node *node, int fd, mode_t mode)
{
	if (node->type == DT_LNK)
		return -EOPNOTSUPP;
	return set_host_mode(fd, mode & ~(S_ISUID | (node->type == DT_DIR ? 0 : S_ISGID)));
}

static struct timespec time_to_set(uint32_t valid, uint32_t given, uint32_t now, uint64_t seconds,
				   uint32_t nanoseconds)
{
	if (!(valid & given))
		return (struct timespec){ .tv_nsec = UTIME_OMIT };
	return (struct timespec){ (time_t)seconds, valid & now ? UTIME_NOW : nanoseconds };
}

static int set_times(int fd, const struct fuse_setattr_in *in)
{
	const struct timespec times[] = {
		time_to_set(in->valid, FATTR_ATIME, FATTR_ATIME_NOW, in->atime, in->atimensec),
		time_to_set(in->valid, FATTR_MTIME, FATTR_MTIME_NOW, in->mtime, in->mtimensec),
	};

	return checked(utimensat(AT_FDCWD, own_fd_path(fd), times, 0));
}

static int set_attributes(struct node *node, const struct fuse_setattr_in *in, int *fd,
			  struct stat *st)
{
	const bool sets_times = in->valid & (FATTR_ATIME | FATTR_MTIME);
	int result = 0;

	if (sets_times || (in->valid & FATTR_MODE))
		result = guard_check_metadata(node, st);
	if (result == 0 && (in->valid & FATTR_SIZE))
		result = set_size(node, in->size);
	if (result == 0 && node_mount(node)->is_volume)
		result = set_stored(node, in, fd, st);
	else if (result == 0 && (in->valid & FATTR_MODE))
		result = set_live_mode(node, *fd, in->mode);
	return result == 0 && sets_times ? set_times(*fd, in) : result;
}

int handle_setattr(struct request *request)
{
	struct node *node = request->node;
	struct stat st;
	int result = request_begin_change(request);
	scoped_fd fd = result < 0 ? result : descriptors_find(node, &st);

	if (fd < 0)
		return fd;
	attributes_note_host_change(node, &st);
	changes_expect_of(node, IN_MODIFY | IN_ATTRIB);
	result = set_attributes(node, &request->in.setattr, &fd, &st);
	if (result == 0)
		result = host_stat(node_mount(node), fd, &st);
	if (!node->opens)
		descriptors_drop(node);
	if (result < 0)
		return result;
	set_stamp(node, &st);
	return attributes_reply(node, fd, &st, request->out);
}

int handle_readlink(struct request *request)
{
	struct stat st;
	scoped_fd fd = host_find_node(request->node, &st);
	scoped_heap char *target = fd < 0 ? NULL : host_read_link(node_mount(request->node), fd);

	if (!target)
		return fd < 0 ? fd : -EINVAL;
	return (int)(stpcpy(request->out, target) - (char *)request->out);
}

int handle_statfs(struct request *request)
{
	const struct mount *mount = node_mount(request->node);
	struct fuse_statfs_out *out = request->out;
	uint64_t size_max, room;
	struct statfs fs;

	if (fstatfs(mount->fd, &fs) < 0)
		return -ENOENT;
	if (quota_measure(mount, &size_max, &room)) {
		fs.f_bsize = fs.f_frsize = VOLUME_BLOCK;
		fs.f_blocks = fs.f_files = size_max / VOLUME_BLOCK;
		fs.f_bfree = fs.f_bavail = fs.f_ffree = room / VOLUME_BLOCK;
	}
	*out = (struct fuse_statfs_out){ .st = { .blocks = fs.f_blocks,
						 .bfree = fs.f_bfree,
						 .bavail = fs.f_bavail,
						 .files = fs.f_files,
						 .ffree = fs.f_ffree,
						 .bsize = fs.f_bsize,
						 .frsize = fs.f_frsize,
						 .namelen = NAME_MAX } };
	return sizeof(*out);
}
