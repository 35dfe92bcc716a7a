#include "jailer/bind_mounts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/fd.h"

#define CLONE_TREE (OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)

/* The path had no link when it was granted, and a guest may have been able to put one there. */
static int clone_tree(const char *path, struct err *e)
{
	const struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
	scoped_fd source = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));

	if (source < 0)
		return fail_errno(e, "open %s: openat2", path);

	const int tree = open_tree(source, "", CLONE_TREE | AT_EMPTY_PATH | AT_RECURSIVE);
	return tree < 0 ? fail_errno(e, "bind %s: open_tree", path) : tree;
}

int bind_mounts_open(const struct jail_folders *folders, int *trees, struct err *e)
{
	for (size_t i = 0; i < folders->count; i++) {
		const char *path = folders->list[i].path;

		trees[i] = path ? clone_tree(path, e) : -1;
		if (path && trees[i] < 0)
			return -1;
	}
	trees[folders->count] = open_tree(AT_FDCWD, "/proc/self/fd", CLONE_TREE);
	return trees[folders->count] < 0 ? fail_errno(e, "bind /proc/self/fd: open_tree") : 0;
}

static int attach(int tree, int root, const char *name, struct err *e)
{
	struct stat st;

	if (fstat(tree, &st) < 0 ||
	    (S_ISDIR(st.st_mode) ? mkdirat(root, name, 0755) : mknodat(root, name, S_IFREG, 0)) < 0)
		return fail_errno(e, "make a mount point");
	if (move_mount(tree, "", root, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return fail_errno(e, "move_mount");
	return 0;
}

/* Before Linux 5.12 only the top mount can be changed. The root is the working folder. */
static int restrict_mounts(int tree, const char *name, bool is_read_only, struct err *e)
{
	const unsigned long old_flags = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV |
					MS_NOEXEC;
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
						     MOUNT_ATTR_NOEXEC |
						     (is_read_only ? MOUNT_ATTR_RDONLY : 0) };

	if (mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
			  sizeof(attributes)) == 0)
		return 0;
	if (errno != ENOSYS)
		return fail_errno(e, "mount_setattr");
	if (is_read_only && mount(NULL, name, NULL, old_flags, NULL) < 0)
		return fail_errno(e, "mount");
	return 0;
}

int bind_mounts_attach(const struct jail_folders *folders, int *trees, int root, struct err *e)
{
	scoped_fd own_fds = trees[folders->count];

	for (size_t i = 0; i < folders->count; i++) {
		const struct jail_folder *folder = &folders->list[i];
		scoped_heap char *name = xasprintf("%zu", i);
		scoped_fd tree = trees[i];

		if (folder->path && (attach(tree, root, name, e) < 0 ||
				     restrict_mounts(tree, name, folder->is_read_only, e) < 0))
			return wrap(e, "bind %s", folder->path);
	}
	if (attach(own_fds, root, folders->own_fds_name, e) < 0)
		return wrap(e, "bind /proc/self/fd");
	return 0;
}
