#include "guest/agent/builtins/workspace_overlay.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
/* Older C libraries clash with this unless it follows sys/mount.h. */
#include <linux/fs.h>

#include "base/channel.h"
#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "proto/agent.h"
#include "proto/archive/tree.h"

#define HOME "/.workspace"
#define LOWER HOME "/lower"
#define UPPER HOME "/upper"
#define WORK HOME "/work"
#define LINKED HOME "/linked" /* the paths that may be hard links, each with a NUL */
/* Without the first a folder could not be renamed, and without the second a write parts links. */
#define FEATURES "redirect_dir=on,index=on"
#define OPTIONS "lowerdir=" LOWER ",upperdir=" UPPER ",workdir=" WORK "," FEATURES
#define REDIRECT "trusted.overlay.redirect"

#define EXT4_IOC_CHECKPOINT _IOW('f', 43, uint32_t)
#define EXT4_IOC_CHECKPOINT_FLAG_ZEROOUT 2

/* The hashes of the paths that have changed through another link, and of their folders. */
static struct buffer changed_links;

static bool note_links(void *paths, const struct archive_entry *entry)
{
	if (entry->header.type == ARCHIVE_HARD_LINK) {
		buffer_append(paths, entry->path, strlen(entry->path) + 1);
		buffer_append(paths, entry->target, strlen(entry->target) + 1);
	}
	return true;
}

int stock_add(char **arguments, const struct user *user, struct err *e)
{
	scoped_buffer linked = { 0 };
	const struct unpack_options options = { .uid = user->uid,
						.gid = user->gid,
						.context = &linked,
						.updates_dirs = true,
						.wants = note_links };

	mkdir(HOME, 0700);
	if (archive_unpack(STDIN_FILENO, LOWER, ARCHIVE_ROOT, &options, e) < 0)
		return -1;

	scoped_fd list = open(LINKED, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (list < 0 || write_all(list, linked.bytes, linked.len) < 0)
		return fail_errno(e, "write to " LINKED);
	return 0;
}

static int forget_deleted_links(struct tree *lower)
{
	scoped_buffer old = { 0 }, new = { 0 };

	if (file_read_at(AT_FDCWD, LINKED, 2 * ARCHIVE_NAMES_MAX, &old) < 0)
		return -1;

	struct message rest = { .bytes = old.bytes, .len = old.len };
	for (const char *path; (path = message_take_text(&rest));) {
		if (tree_has(lower, path))
			buffer_append(&new, path, strlen(path) + 1);
	}
	return file_replace(AT_FDCWD, LINKED, new.bytes, new.len, IN_CACHE);
}

/* Root can read the raw disk, so this zeroes the journal and every free block. */
static int erase_what_is_deleted(struct err *e)
{
	scoped_fd fd = open(HOME, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || syncfs(fd) < 0 ||
	    ioctl(fd, EXT4_IOC_CHECKPOINT, &(uint32_t){ EXT4_IOC_CHECKPOINT_FLAG_ZEROOUT }) < 0 ||
	    ioctl(fd, FITRIM, &(struct fstrim_range){ .len = UINT64_MAX }) < 0)
		return fail_errno(e, "erase deleted files from the disk");
	return 0;
}

int stock_remove(char **arguments, const struct user *user, struct err *e)
{
	scoped_fd lower = open(LOWER, O_PATH | O_DIRECTORY | O_CLOEXEC);
	scoped_tree tree = TREE_INIT(lower, -1, -1);
	scoped_buffer paths = { 0 };

	if (lower < 0 || file_read(STDIN_FILENO, ARCHIVE_NAMES_MAX, &paths) < 0)
		return fail_errno(e, "read what is to go from " LOWER);

	struct message rest = { .bytes = paths.bytes, .len = paths.len };
	for (const char *path; (path = message_take_text(&rest));) {
		if (tree_remove(&tree, path, false) < 0 && errno != ENOENT &&
		    (errno != EISDIR || tree_remove(&tree, path, true) < 0))
			return fail_errno(e, "delete %s", path);
	}
	if (forget_deleted_links(&tree) < 0)
		return fail_errno(e, "write to " LINKED);
	return erase_what_is_deleted(e);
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

static bool differs_from_stock(const char *path)
{
	scoped_heap char *lower = xasprintf(LOWER "/%s", path);
	scoped_heap char *merged = xasprintf(AGENT_WORKSPACE "/%s", path);
	struct stat then, now;

	return lstat(lower, &then) == 0 && lstat(merged, &now) == 0 &&
	       from_timespec(then.st_ctim) != from_timespec(now.st_ctim);
}

/* A write through one link changes the others, which leaves no mark on them in the upper folder. */
static void find_changed_links(void)
{
	scoped_listing *copied_up = listing_open(AT_FDCWD, WORK "/index");
	scoped_buffer linked = { 0 };

	if (!listing_next(copied_up) ||
	    file_read_at(AT_FDCWD, LINKED, 2 * ARCHIVE_NAMES_MAX, &linked) < 0)
		return;

	struct message rest = { .bytes = linked.bytes, .len = linked.len };
	for (char *path; (path = (char *)message_take_text(&rest));) {
		if (!differs_from_stock(path))
			continue;
		for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
			*end = '\0';
			buffer_append(&changed_links, &(uint64_t){ archive_hash(path) },
				      sizeof(uint64_t));
		}
	}
	hashes_sort(&changed_links);
}

bool stock_survey(void)
{
	scoped_buffer mounts = { 0 };

	if (!stock_has_overlay() ||
	    file_read_at(AT_FDCWD, "/proc/self/mounts", 16 * MiB, &mounts) < 0 ||
	    strstr((char *)mounts.bytes, " " AGENT_WORKSPACE "/"))
		return false;
	find_changed_links();
	return true;
}

/* Nothing beneath a folder that has moved is where the stock has it. */
bool stock_is_untouched(void *context, const char *path)
{
	scoped_heap char *upper = xasprintf(UPPER "/%s", path);

	if (hashes_include(&changed_links, archive_hash(path)) ||
	    faccessat(AT_FDCWD, upper, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT)
		return false;
	for (char *slash; (slash = strrchr(upper + strlen(UPPER "/"), '/'));) {
		*slash = '\0';
		if (lgetxattr(upper, REDIRECT, NULL, 0) >= 0)
			return false;
	}
	return true;
}
