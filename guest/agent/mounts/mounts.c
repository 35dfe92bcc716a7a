#include "guest/agent/mounts/mounts.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/fd.h"
#include "guest/agent/mounts/replay.h"
#include "guest/agent/user.h"
#include "proto/agent.h"
#include "proto/archive/index.h"
#include "proto/mount_changes.h"

#define ROOT_PATH "/dev/.mounts"

static int root = -1;
static bool has_tried;

static int set_owner(int dir, const char *name, struct err *e)
{
	struct user user;

	if (!*name)
		return 0;
	if (user_find(&user, name, e) < 0)
		return -1;
	if (fchownat(dir, "", user.uid, user.gid, AT_EMPTY_PATH) < 0)
		return fail_errno(e, "give the mounts to %s", name);
	return 0;
}

/* Linux binds only from a mount that is attached somewhere. */
static int mount_root(const char *user, struct err *e)
{
	mkdir(ROOT_PATH, 0700);
	if (mount(MOUNT_TAG, ROOT_PATH, "virtiofs", 0, NULL) < 0)
		return fail_errno(e, "mount the host's file system");

	scoped_fd dir = open(ROOT_PATH, O_PATH | O_CLOEXEC);
	if (dir < 0)
		(void)fail_errno(e, "open %s", ROOT_PATH);
	if (dir < 0 || set_owner(dir, user, e) < 0 || replay_start(dir, e) < 0) {
		umount2(ROOT_PATH, MNT_DETACH);
		return -1;
	}
	root = fd_take(&dir);
	return 0;
}

static int make_mount_point(const char *path, bool is_file)
{
	scoped_heap char *dir = is_file ? path_parent(path) : xstrdup(path);

	if (*dir && make_dirs(dir, 0755) < 0)
		return -1;
	return is_file && mknod(path, S_IFREG | 0644, 0) < 0 && errno != EEXIST ? -1 : 0;
}

static int bind_source(uint32_t index, uint32_t flags, const char *path, struct err *e)
{
	struct mount_attr attributes = {
		.attr_set = (flags & AGENT_MOUNT_READ_ONLY ? MOUNT_ATTR_RDONLY : 0) |
			    (flags & AGENT_MOUNT_LIVE ? MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV : 0)
	};
	scoped_heap char *name = xasprintf("%u", index);
	scoped_fd source = open_tree(root, name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (source < 0 || make_mount_point(path, flags & AGENT_MOUNT_FILE) < 0 ||
	    mount_setattr(source, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)) < 0 ||
	    move_mount(source, "", AT_FDCWD, path,
		       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) < 0) {
		(void)fail_errno(e, "mount %s", path);
		return advise(e, "choose a path where the image has nothing, or has %s",
			      flags & AGENT_MOUNT_FILE ? "a file" : "a folder");
	}
	return 0;
}

int mounts_apply(struct message *message, struct err *e)
{
	struct agent_mounts mounts;

	if (!message_take(message, &mounts, sizeof(mounts)) || has_tried)
		return 0;

	const char *user = message_take_text(message);
	if (!user)
		return 0;
	if (mount_root(user, e) < 0)
		return -1;

	int result = 0;
	for (uint32_t index = 0, flags; index < mounts.count; index++) {
		const char *path = message_take(message, &flags, sizeof(flags)) ?
					   message_take_text(message) :
					   NULL;

		if (path && bind_source(index, flags, path, e) < 0)
			result = -1;
	}
	has_tried = true;
	/* Or a walk of the whole tree would meet each source twice, and a read-only one as
	 * writable. */
	umount2(ROOT_PATH, MNT_DETACH);
	rmdir(ROOT_PATH);
	return result;
}
