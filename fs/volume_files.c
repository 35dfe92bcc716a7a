#include "fs/volume_files.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "fs/changes.h"
#include "fs/quota.h"

#define ATTRIBUTE "user.wick.stat"
#define NEW_LINK ".wick-new-link"

struct stored {
	uint32_t uid, gid, mode, rdev;
};

static void apply_link(int fd, struct stat *st)
{
	char text[PATH_MAX] = "";

	(void)!readlinkat(fd, "", text, sizeof(text) - 1);
	st->st_size = (off_t)strlen(volume_link_target(text, st));
}

static bool may_stand_for(mode_t real, mode_t stored)
{
	if (!S_ISREG(real))
		return S_ISDIR(real) && S_ISDIR(stored);
	return S_ISREG(stored) || S_ISFIFO(stored) || S_ISSOCK(stored) || S_ISCHR(stored) ||
	       S_ISBLK(stored);
}

void volume_apply_stored(int fd, struct stat *st)
{
	struct stored stored;

	st->st_uid = table->header.uid;
	st->st_gid = table->header.gid;
	if (S_ISLNK(st->st_mode)) {
		apply_link(fd, st);
	} else if (getxattr(own_fd_path(fd), ATTRIBUTE, &stored, sizeof(stored)) ==
			   sizeof(stored) &&
		   may_stand_for(st->st_mode, stored.mode)) {
		st->st_uid = stored.uid;
		st->st_gid = stored.gid;
		st->st_mode = stored.mode;
		st->st_rdev = stored.rdev;
	}
}

int volume_store(int fd, const struct stat *st)
{
	const struct stored stored = {
		.uid = st->st_uid, .gid = st->st_gid, .mode = st->st_mode, .rdev = st->st_rdev
	};

	return checked(setxattr(own_fd_path(fd), ATTRIBUTE, &stored, sizeof(stored), 0));
}

mode_t volume_host_mode(mode_t mode)
{
	return (mode & 0755) | (S_ISDIR(mode) ? 0700 : 0600);
}

char *volume_link_text(const char *target, const struct stat *owner)
{
	return xasprintf("%u:%u:%s", owner->st_uid, owner->st_gid, target);
}

const char *volume_link_target(const char *text, struct stat *owner)
{
	const char *first = strchr(text, ':'), *second = first ? strchr(first + 1, ':') : NULL;
	uint64_t uid, gid;

	if (!second || !parse_u64(text, first - text, UINT32_MAX, &uid) ||
	    !parse_u64(first + 1, second - first - 1, UINT32_MAX, &gid))
		return text;
	if (owner) {
		owner->st_uid = uid;
		owner->st_gid = gid;
	}
	return second + 1;
}

int volume_chown_link(const struct node *node, int fd, struct stat *st)
{
	const struct timespec times[] = { st->st_atim, st->st_mtim };
	scoped_heap char *target = host_read_link(node_mount(node), fd);
	scoped_heap char *text = volume_link_text(target ?: "", st);
	scoped_heap char *name = xasprintf(NEW_LINK "-%jx", (uintmax_t)realtime_ns());
	scoped_place place = PLACE_INIT;
	int result = node->parent ? place_open(&place, node_parent(node), node->name) : -ESTALE;

	if (result < 0)
		return result;
	changes_expect(place.dir, name, IN_ALL_EVENTS);
	changes_expect(place.dir, place.name, IN_MOVED_TO);

	scoped_dir_change change = quota_begin_dir_change(node_mount(node), place.dir_fd);
	if (symlinkat(text, place.dir_fd, name) < 0)
		return -errno;
	utimensat(place.dir_fd, name, times, AT_SYMLINK_NOFOLLOW);
	result = checked(renameat(place.dir_fd, name, place.dir_fd, place.name));
	if (result < 0)
		unlinkat(place.dir_fd, name, 0);
	return result < 0 ? result : place_find(&place, st);
}
