#include "jailer/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/fd.h"

static int create(int kinds, const char *what, struct err *e)
{
	if (unshare(kinds) == 0)
		return 0;
	(void)fail_errno(e, "create %s", what);
	if (e->errnum == ENOSPC)
		return advise(e, "raise the limits in /proc/sys/user");
	return e->errnum == EPERM ? advise(e, "see 'wick doctor'") : -1;
}

/* The path is the operator's, and is often a link. */
static int join_network(const char *path, struct err *e)
{
	scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd >= 0 && setns(fd, CLONE_NEWNET) == 0)
		return 0;
	(void)fail_errno(e, "join the network namespace %s", path);
	if (e->errnum == EINVAL)
		return advise(e, "name one, such as /run/netns/NAME");
	return e->errnum == EPERM ? advise(e, "run as root, or give --new-net-ns instead") : -1;
}

int namespaces_map_ids(const struct options *options, struct err *e)
{
	scoped_heap char *uid_map = xasprintf("%u %u 1", options->uid, options->uid);
	scoped_heap char *gid_map = xasprintf("%u %u 1", options->gid, options->gid);
	scoped(dir_close) struct dir self = { .fd = -1 };

	if (dir_open_given(&self, "/proc/self", e) < 0 ||
	    dir_set(&self, "setgroups", "deny", e) < 0 ||
	    dir_set(&self, "uid_map", uid_map, e) < 0 || dir_set(&self, "gid_map", gid_map, e) < 0)
		return advise(e, "see 'wick doctor'");
	return 0;
}

int namespaces_prepare(const struct options *options, struct err *e)
{
	if (options->netns && join_network(options->netns, e) < 0)
		return -1;
	if (options->rootless && (create(CLONE_NEWUSER, "a user namespace", e) < 0 ||
				  namespaces_map_ids(options, e) < 0))
		return -1;
	return options->new_pid_ns ? create(CLONE_NEWPID, "a PID namespace", e) : 0;
}

/* Binds @from, with the mounts under it, on @to. Returns the new mount. */
static int bind_tree(const char *from, const char *to)
{
	scoped_fd tree = open_tree(AT_FDCWD, from,
				   OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);

	if (tree < 0 || move_mount(tree, "", AT_FDCWD, to, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return -1;
	return fd_take(&tree);
}

static int bind_devices(const struct jail *jail, struct err *e)
{
	for (size_t i = 0; i < jail->bind_count; i++) {
		const char *path = jail->devices_to_bind[i];
		scoped_fd device = bind_tree(path, path + 1);

		if (device < 0)
			return fail_errno(e, "bind %s into %s", path, jail->root.path);
	}
	return 0;
}

/*
 * pivot_root(".", ".") stacks the old root on the new one, from where it is detached. So no folder
 * in the jail, which another process could swap, is needed to hold it.
 */
int namespaces_pivot(const char *title, struct err *e)
{
	if (syscall(SYS_pivot_root, ".", ".") < 0) {
		(void)fail_errno(e, "make %s the root: pivot_root", title);
		return e->errnum == EINVAL ? advise(e, "leave the chroot or initramfs first") : -1;
	}
	if (umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return fail_errno(e, "detach the host's root: umount2");
	return 0;
}

int namespaces_enter(const struct jail *jail, const struct options *options, struct err *e)
{
	/* A descriptor would stay in the old mount namespace. The working folder comes along. */
	if (fchdir(jail->root.fd) < 0)
		return fail_errno(e, "enter %s", jail->root.path);
	if (create(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS, "the jail's namespaces", e) < 0)
		return -1;
	if (options->new_net_ns && create(CLONE_NEWNET, "a network namespace", e) < 0)
		return -1;
	/* What the host later mounts in the jail still arrives, and nothing goes the other way. */
	if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
		return fail_errno(e, "stop the jail's mounts from reaching the host");
	if (bind_devices(jail, e) < 0)
		return -1;

	scoped_fd root = bind_tree(".", ".");
	if (root < 0 || fchdir(root) < 0)
		return fail_errno(e, "bind %s on itself", jail->root.path);
	return namespaces_pivot(jail->root.path, e);
}
