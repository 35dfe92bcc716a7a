/* A hostile monitor may have written all that is in a jail, its pid file included. */
#include "jailer/clean_up.h"

#include <fcntl.h>

#include "base/dir.h"
#include "base/fd.h"
#include "jailer/cgroups.h"

#define DEPTH_MAX 64

#define scoped_dir scoped(dir_close) struct dir

enum pass { CHECK, REMOVE };

static int walk(const struct dir *parent, const char *name, enum pass pass, unsigned depth,
		struct err *e);

static int walk_entries(const struct dir *parent, const char *name, enum pass pass, unsigned depth,
			struct err *e)
{
	scoped_dir dir = { .fd = -1 };
	struct statx st;

	if (depth > DEPTH_MAX)
		return fail(e, "remove %s/%s: it is more than %d folders deep; remove it by hand",
			    parent->path, name, DEPTH_MAX);
	if (dir_open(&dir, parent, name, e) < 0)
		return -1;
	/* Asked again, of what was opened, since the name may have been swapped. */
	if (statx(dir.fd, "", AT_EMPTY_PATH, 0, &st) < 0 ||
	    (st.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return fail(e, "remove %s: it has just changed; try again", dir.path);

	scoped_listing *listing = listing_open(dir.fd, ".");
	if (!listing)
		return fail_errno(e, "list %s", dir.path);
	for (const char *child; (child = listing_next(listing));) {
		if (walk(&dir, child, pass, depth + 1, e) < 0)
			return -1;
	}
	return 0;
}

/* Follows no link, and enters no mount: what is behind either is not the jail's. */
static int walk(const struct dir *parent, const char *name, enum pass pass, unsigned depth,
		struct err *e)
{
	struct statx st;

	if (statx(parent->fd, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_TYPE, &st) < 0)
		return fail_errno(e, "examine %s/%s", parent->path, name);
	if (st.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return fail(e, "remove %s/%s: it is a mount point; unmount it first", parent->path,
			    name);

	const bool is_dir = S_ISDIR(st.stx_mode);
	if (is_dir && walk_entries(parent, name, pass, depth, e) < 0)
		return -1;
	if (pass == REMOVE && unlinkat(parent->fd, name, is_dir ? AT_REMOVEDIR : 0) < 0)
		return fail_errno(e, "remove %s/%s", parent->path, name);
	return 0;
}

int clean_up(const struct options *options, struct err *e)
{
	scoped_dir base = { .fd = -1 }, jails = { .fd = -1 }, own = { .fd = -1 };

	if (dir_open_given(&base, options->base_dir, e) < 0)
		return -1;
	if (dir_open(&jails, &base, options->name, e) < 0 ||
	    dir_open(&own, &jails, options->id, e) < 0)
		return e->errnum == ENOENT ? cgroups_remove(options, e) : -1;
	if (dir_lock(&own, e) < 0 || dir_check_vacant(&own, "remove", e) < 0 ||
	    walk(&jails, options->id, CHECK, 0, e) < 0 || cgroups_remove(options, e) < 0)
		return -1;
	return walk(&jails, options->id, REMOVE, 0, e);
}
