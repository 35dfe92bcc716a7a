/* The requests that make a name. */
#include <string.h>

#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/lookups.h"
#include "fs/open.h"
#include "fs/quota.h"
#include "fs/volume_files.h"
#include "proto/volume.h"

struct creation {
	struct stat st;	    /* the mode, the owner and the device that the guest wants */
	const char *target; /* of a symbolic link */
	int linked;	    /* the file that a hard link is to; or -1 */
	int opened;	    /* gets a new regular file */
};

/* In a set-gid folder, a new file takes the folder's group. */
static void inherit_group(const struct place *place, struct stat *st)
{
	struct stat dir;

	if (host_stat(node_mount(place->dir), place->dir_fd, &dir) == 0 &&
	    (dir.st_mode & S_ISGID)) {
		st->st_gid = dir.st_gid;
		st->st_mode |= S_ISDIR(st->st_mode) ? S_ISGID : 0;
	}
}

static int make_on_host(const struct place *place, struct creation *creation)
{
	const bool is_volume = node_mount(place->dir)->is_volume;
	const mode_t mode = creation->st.st_mode;
	const mode_t access = is_volume ? volume_host_mode(mode) : mode & (0777 | S_ISVTX);

	if (creation->linked >= 0)
		return checked(linkat(AT_FDCWD, own_fd_path(creation->linked), place->dir_fd,
				      place->name, AT_SYMLINK_FOLLOW));
	if (S_ISLNK(mode)) {
		scoped_heap char *text = NULL;

		if (is_volume)
			text = volume_link_text(creation->target, &creation->st);
		else
			text = xstrdup(creation->target);
		return checked(symlinkat(text, place->dir_fd, place->name));
	}
	if (S_ISDIR(mode))
		return checked(mkdirat(place->dir_fd, place->name, access));
	if (!S_ISREG(mode) && !is_volume)
		return checked(mknodat(place->dir_fd, place->name, (mode & S_IFMT) | access, 0));
	creation->opened = checked(
		openat(place->dir_fd, place->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, access));
	return creation->opened < 0 ? creation->opened : 0;
}

static int make(const struct place *place, struct creation *creation)
{
	const struct mount *mount = node_mount(place->dir);
	const bool has_begun = table->header.progress;
	int result = quota_charge(mount, VOLUME_BLOCK);

	if (result < 0)
		return result;
	changes_watch(place->dir);
	changes_expect(place->dir, place->name, IN_CREATE | IN_ATTRIB | IN_CLOSE_WRITE);
	table->header.progress = true;

	scoped_dir_change change = quota_begin_dir_change(mount, place->dir_fd);
	result = make_on_host(place, creation);
	if (result == 0)
		return 0;
	table->header.progress = has_begun;
	quota_refund(mount, VOLUME_BLOCK);
	return result == -EEXIST && has_begun ? 0 : result;
}

static int store_attributes(const struct place *place, const struct creation *creation, int fd,
			    struct stat *st)
{
	const mode_t mode = creation->st.st_mode;

	if (!node_mount(place->dir)->is_volume || S_ISLNK(mode) || creation->linked >= 0)
		return 0;

	const int result = volume_store(fd, &creation->st);
	if (result < 0 &&
	    unlinkat(place->dir_fd, place->name, S_ISDIR(mode) ? AT_REMOVEDIR : 0) == 0)
		quota_refund(node_mount(place->dir), VOLUME_BLOCK);
	return result < 0 ? result : host_stat(node_mount(place->dir), fd, st);
}

static int reply_made(struct request *request, const struct place *place,
		      const struct creation *creation)
{
	const bool is_open = creation->opened >= 0;
	struct stat st;
	scoped_fd found = is_open ? -1 : place_find(place, &st);
	const int fd = is_open ? creation->opened : found;
	int result = is_open ? checked(fstat(fd, &st)) : found;

	if (result < 0)
		return result;
	result = store_attributes(place, creation, fd, &st);
	if (result < 0)
		return result;
	/* A guest can make a request look like a repeat, and so must get nothing more by one. */
	if (!is_open && request->is_repeat && guard_hides(place->dir, place->path, fd, &st, false))
		return -EEXIST;

	struct node *node = lookups_enter(place->dir, place->name, &st);
	if (!node)
		return -ENFILE;
	changes_watch(node);
	result = attributes_reply_entry(node, fd, &st, request->out);
	if (is_open)
		guard_note_own(node, place->path);
	return result;
}

/* Leaves the entry in request->out. */
static int create(struct request *request, struct creation *creation)
{
	scoped_place place = PLACE_INIT;
	int result = request_begin_change(request);

	creation->st.st_uid = request->header.uid;
	creation->st.st_gid = request->header.gid;
	if (result < 0)
		return result;
	result = place_open(&place, request->node, request->name);
	if (result < 0)
		return result;
	if (node_mount(place.dir)->is_volume)
		inherit_group(&place, &creation->st);
	result = guard_check_creation(&place, creation->st.st_mode, creation->target);
	if (result < 0)
		return result;
	result = make(&place, creation);
	if (result < 0)
		return result;
	return reply_made(request, &place, creation);
}

static int create_and_close(struct request *request, struct creation creation)
{
	creation.opened = -1;

	const int result = create(request, &creation);
	fd_drop(&creation.opened);
	return result;
}

int handle_mknod(struct request *request)
{
	const struct fuse_mknod_in *in = &request->in.mknod;
	const mode_t mode = in->mode & (S_IFMT | 07777);
	const bool is_device = S_ISCHR(mode) || S_ISBLK(mode);

	if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode) && !is_device)
		return -EINVAL;
	return create_and_close(request,
				(struct creation){ .st = { .st_mode = mode,
							   .st_rdev = is_device ? in->rdev : 0 },
						   .linked = -1 });
}

int handle_mkdir(struct request *request)
{
	const mode_t mode = S_IFDIR | (request->in.mkdir.mode & 07777);

	return create_and_close(request, (struct creation){ .st.st_mode = mode, .linked = -1 });
}

int handle_symlink(struct request *request)
{
	return create_and_close(request, (struct creation){ .st.st_mode = S_IFLNK | 0777,
							    .target = request->second,
							    .linked = -1 });
}

int handle_link(struct request *request)
{
	struct node *old = node_by_id(request->in.link.oldnodeid);
	struct creation creation = { 0 };

	if (!old)
		return -ESTALE;
	if (node_is_top(old) || old->mount != request->node->mount)
		return -EXDEV;

	scoped_fd fd = creation.linked = host_find_node(old, &creation.st);
	const int result = fd < 0 ? fd : guard_check_hard_link(old, fd, &creation.st);
	if (result < 0)
		return result;

	scoped_heap char *target = old->type == DT_LNK ? host_read_link(node_mount(old), fd) : NULL;
	creation.target = target;
	changes_expect_of(old, IN_ATTRIB);
	return create_and_close(request, creation);
}

int handle_create(struct request *request)
{
	const struct fuse_create_in *in = &request->in.create;
	struct creation creation = { .st.st_mode = S_IFREG | (in->mode & 07777),
				     .linked = -1,
				     .opened = -1 };
	struct fuse_entry_out *entry = request->out;
	int result = create(request, &creation);

	/* The host has made it since the guest looked. After this error, the guest looks again. */
	if (result == -EEXIST && !(in->flags & O_EXCL)) {
		result = guard_check_existing(request->node, request->name);
		return result < 0 ? result : -ESTALE;
	}
	if (result < 0) {
		fd_drop(&creation.opened);
		return result;
	}

	struct node *node = node_by_id(entry->nodeid);
	if (creation.opened < 0)
		result = descriptors_get(node, true);
	else
		result = descriptors_put(node, creation.opened, true);
	if (result < 0) {
		node->lookups--;
		node_release(node);
		return result;
	}
	return (int)sizeof(*entry) + open_reply(node, in->flags, (void *)(entry + 1));
}
