#include "agent/stock.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "agent/protocol.h"
#include "base/channel.h"
#include "base/fd.h"
#include "base/file.h"
#include "parcel/tree.h"

#define HOME "/.workspace"
#define LOWER HOME "/lower"
#define UPPER HOME "/upper"
#define WORK HOME "/work"
/* Or a folder of the stock could not be renamed. */
#define OPTIONS "lowerdir=" LOWER ",upperdir=" UPPER ",workdir=" WORK ",redirect_dir=on"
#define REDIRECT "trusted.overlay.redirect"

int stock_add(char **arguments, const struct user *user, struct err *e)
{
	const struct unpack_options options = { user->uid, user->gid, .updates_folders = true };

	mkdir(HOME, 0700);
	return parcel_unpack(STDIN_FILENO, LOWER, PARCEL_ROOT, &options, e);
}

int stock_remove(char **arguments, const struct user *user, struct err *e)
{
	scoped_fd lower = open(LOWER, O_PATH | O_DIRECTORY | O_CLOEXEC);
	scoped_tree tree = TREE_INIT(lower, -1, -1);
	scoped_buffer paths = { 0 };

	if (lower < 0 || file_read(STDIN_FILENO, PARCEL_NAMES_MAX, &paths) < 0)
		return fail_errno(e, "read what is to go from " LOWER);

	struct message rest = { .bytes = paths.bytes, .len = paths.len };
	for (const char *path; (path = message_take_text(&rest));) {
		if (tree_remove(&tree, path, false) < 0 && errno != ENOENT &&
		    (errno != EISDIR || tree_remove(&tree, path, true) < 0))
			return fail_errno(e, "delete %s", path);
	}
	return 0;
}

int stock_begin_overlay(struct err *e)
{
	struct stat st;

	if (stat(LOWER, &st) < 0 || mkdir(WORK, 0700) < 0 || mkdir(UPPER, 0700) < 0 ||
	    chown(UPPER, st.st_uid, st.st_gid) < 0 || chmod(UPPER, st.st_mode & ACCESSPERMS) < 0)
		return fail_errno(e, "create " UPPER);
	return stock_mount(e);
}

int stock_mount(struct err *e)
{
	mkdir(AGENT_WORKSPACE, 0755);
	if (mount("workspace", AGENT_WORKSPACE, "overlay", MS_NOATIME, OPTIONS) < 0)
		return fail_errno(e, "mount " AGENT_WORKSPACE);
	return 0;
}

bool stock_has_overlay(void)
{
	return access(UPPER, F_OK) == 0;
}

int stock_check_mounted(struct err *e)
{
	struct statfs fs;

	if (statfs(AGENT_WORKSPACE, &fs) < 0 || fs.f_type != OVERLAYFS_SUPER_MAGIC)
		return fail(e, AGENT_WORKSPACE " has been unmounted; its changes are in " UPPER);
	return 0;
}

bool stock_sees_all_writes(void)
{
	scoped_buffer mounts = { 0 };

	return stock_has_overlay() &&
	       file_read_at(AT_FDCWD, "/proc/self/mounts", 16 * MiB, &mounts) == 0 &&
	       !strstr((char *)mounts.bytes, " " AGENT_WORKSPACE "/");
}

/* Nothing beneath a folder that has moved is where the stock has it. */
bool stock_is_untouched(void *context, const char *path)
{
	scoped_heap char *upper = xasprintf(UPPER "/%s", path);

	if (faccessat(AT_FDCWD, upper, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT)
		return false;
	for (char *slash; (slash = strrchr(upper + strlen(UPPER "/"), '/'));) {
		*slash = '\0';
		if (lgetxattr(upper, REDIRECT, NULL, 0) >= 0)
			return false;
	}
	return true;
}
