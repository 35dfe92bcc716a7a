/* Manages the overlay that holds a large workspace, and finds which of its paths have changed. */
#include "guest/agent/builtins/workspace.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
/* With older C libraries, linux/fs.h must follow sys/mount.h. */
#include <linux/fs.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "proto/archive/confined_tree.h"

#define OVERLAY "/.workspace"
#define LOWER OVERLAY "/lower"
#define UPPER OVERLAY "/upper"
#define WORK OVERLAY "/work"
#define LINKED OVERLAY "/linked" /* the paths that may be hard links, each with a NUL */
/* redirect_dir lets a directory be renamed, and index keeps hard links together on a write. */
#define FEATURES "redirect_dir=on,index=on"
#define OPTIONS "lowerdir=" LOWER ",upperdir=" UPPER ",workdir=" WORK "," FEATURES
#define REDIRECT "trusted.overlay.redirect"

#define EXT4_IOC_CHECKPOINT _IOW('f', 43, uint32_t)
#define EXT4_IOC_CHECKPOINT_FLAG_ZEROOUT 2

/* The hashes of the paths that have changed through another hard link, and of their parents. */
static struct buffer changed_links;

static bool collect_hard_links(void *paths, const struct archive_entry *entry)
{
	if (entry->header.type == ARCHIVE_HARD_LINK) {
		buffer_append(paths, entry->path, strlen(entry->path) + 1);
		buffer_append(paths, entry->target, strlen(entry->target) + 1);
	}
	return true;
}

int overlay_add_to_lower(char **argv, const struct user *user, struct err *e)
{
	scoped_buffer linked = { 0 };
	const struct unpack_options options = { .uid = user->uid,
						.gid = user->gid,
						.context = &linked,
						.updates_dirs = true,
						.wants = collect_hard_links };

	mkdir(OVERLAY, 0700);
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
static int erase_free_space(struct err *e)
{
	scoped_fd fd = open(OVERLAY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || syncfs(fd) < 0 ||
	    ioctl(fd, EXT4_IOC_CHECKPOINT, &(uint32_t){ EXT4_IOC_CHECKPOINT_FLAG_ZEROOUT }) < 0 ||
	    ioctl(fd, FITRIM, &(struct fstrim_range){ .len = UINT64_MAX }) < 0)
		return fail_errno(e, "erase deleted files from the disk");
	return 0;
}

int overlay_erase_from_lower(char **argv, const struct user *user, struct err *e)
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
	return erase_free_space(e);
}

int overlay_create(struct err *e)
{
	struct stat st;

	if (stat(LOWER, &st) < 0 || mkdir(WORK, 0700) < 0 || mkdir(UPPER, 0700) < 0 ||
	    chown(UPPER, st.st_uid, st.st_gid) < 0 || chmod(UPPER, st.st_mode & ACCESSPERMS) < 0)
		return fail_errno(e, "create " UPPER);
	return overlay_mount(e);
}

int overlay_mount(struct err *e)
{
	mkdir(AGENT_WORKSPACE, 0755);
	if (mount("workspace", AGENT_WORKSPACE, "overlay", MS_NOATIME, OPTIONS) < 0)
		return fail_errno(e, "mount " AGENT_WORKSPACE);
	return 0;
}

bool overlay_exists(void)
{
	return access(UPPER, F_OK) == 0;
}

int overlay_check_mounted(struct err *e)
{
	struct statfs fs;

	if (statfs(AGENT_WORKSPACE, &fs) < 0 || fs.f_type != OVERLAYFS_SUPER_MAGIC)
		return fail(e, AGENT_WORKSPACE " has been unmounted; its changes are in " UPPER);
	return 0;
}

static bool differs_from_lower(const char *path)
{
	scoped_heap char *lower = xasprintf(LOWER "/%s", path);
	scoped_heap char *merged = xasprintf(AGENT_WORKSPACE "/%s", path);
	struct stat then, now;

	return lstat(lower, &then) == 0 && lstat(merged, &now) == 0 &&
	       from_timespec(then.st_ctim) != from_timespec(now.st_ctim);
}

/* A write through one hard link changes the others, which the upper directory does not show. */
static void find_changed_links(void)
{
	scoped_listing *copied_up = listing_open(AT_FDCWD, WORK "/index");
	scoped_buffer linked = { 0 };

	if (!listing_next(copied_up) ||
	    file_read_at(AT_FDCWD, LINKED, 2 * ARCHIVE_NAMES_MAX, &linked) < 0)
		return;

	struct message rest = { .bytes = linked.bytes, .len = linked.len };
	for (char *path; (path = (char *)message_take_text(&rest));) {
		if (!differs_from_lower(path))
			continue;
		for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
			*end = '\0';
			buffer_append(&changed_links, &(uint64_t){ archive_hash(path) },
				      sizeof(uint64_t));
		}
	}
	hashes_sort(&changed_links);
}

bool overlay_scan(void)
{
	scoped_buffer mounts = { 0 };

	if (!overlay_exists() ||
	    file_read_at(AT_FDCWD, "/proc/self/mounts", 16 * MiB, &mounts) < 0 ||
	    strstr((char *)mounts.bytes, " " AGENT_WORKSPACE "/"))
		return false;
	find_changed_links();
	return true;
}

/* Nothing beneath a renamed directory is at its path in the lower directory. */
bool overlay_is_untouched(void *context, const char *path)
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
