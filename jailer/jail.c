#include "jailer/jail.h"

#include <fcntl.h>
#include <linux/major.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "base/fd.h"
#include "base/text.h"
#include "jailer/host_features.h"

#define KVM_MINOR 232
#define TUN_MINOR 200
#define URANDOM_MINOR 9
#define EXEC_FILE_SIZE_MAX GiB

struct builder {
	struct jail *jail;
	const struct options *options;
	struct undo_log *undo;
	struct dir own, dev, net, run;
	bool root_existed;
};

static int explain_reuse(struct err *e)
{
	if (e->errnum != EEXIST)
		return -1;
	return advise(e, "choose another --id, or remove the old jail with --clean-up");
}

static int refuse_mount_flag(const struct dir *dir, unsigned long flag, const char *name,
			     struct err *e)
{
	struct statvfs mount;

	if (fstatvfs(dir->fd, &mount) < 0)
		return fail_errno(e, "examine %s", dir->path);
	if (mount.f_flag & flag)
		return fail(e, "use %s: it is mounted with %s; choose another --chroot-base-dir",
			    dir->path, name);
	return 0;
}

static int make_and_lock_root(struct builder *b, const struct dir *base, struct err *e)
{
	struct dir jails;

	/* Others may pass through the jail's own folder, but not open it and so hold its lock. */
	if (dir_make(&jails, base, b->options->name, 0755, b->undo, e) < 0 ||
	    dir_make(&b->own, &jails, b->options->id, 0711, b->undo, e) < 0 ||
	    dir_lock(&b->own, e) < 0)
		return -1;
	b->root_existed = faccessat(b->own.fd, "root", F_OK, 0) == 0;
	return dir_make(&b->jail->root, &b->own, "root", 0700, b->undo, e);
}

/*
 * A monitor can remove the files that show its jail to be in use, but not change the mode that its
 * root was given. Only such a root is worth a look at every process.
 */
static int check_unused(const struct builder *b, struct err *e)
{
	struct stat st;

	if (!b->root_existed ||
	    (fstat(b->jail->root.fd, &st) == 0 && (st.st_mode & ALLPERMS) != 0700))
		return 0;
	return dir_check_vacant(&b->own, "start a monitor in", e);
}

static int make_jail_dirs(struct builder *b, struct err *e)
{
	const struct dir *root = &b->jail->root;
	struct dir base;

	if (dir_open_given(&base, b->options->base_dir, e) < 0)
		return e->errnum == ENOENT ? advise(e, "create it, or give --chroot-base-dir") : -1;
	for (int attempt = 1; make_and_lock_root(b, &base, e) < 0; attempt++) {
		if (!dir_vanished(e) || attempt == DIR_ATTEMPTS_MAX)
			return -1;
	}
	if (refuse_mount_flag(root, ST_NOEXEC, "noexec", e) < 0 ||
	    dir_make(&b->dev, root, "dev", 0700, b->undo, e) < 0 ||
	    dir_make(&b->net, &b->dev, "net", 0700, b->undo, e) < 0)
		return -1;
	return dir_make(&b->run, root, "run", 0700, b->undo, e);
}

static int make_node(struct builder *b, const struct dir *dir, const char *name, dev_t number,
		     struct err *e)
{
	struct stat st;

	if (mknodat(dir->fd, name, S_IFCHR | 0600, number) < 0)
		return fail_errno(e, "create %s/%s", dir->path, name);
	undo_log_add(b->undo, MADE_FILE, dir, name);

	/* O_PATH pins what now has the name, without opening a device. */
	scoped_fd node = openat(dir->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (node < 0 || fstat(node, &st) < 0)
		return fail_errno(e, "examine %s/%s", dir->path, name);
	if (!S_ISCHR(st.st_mode) || st.st_rdev != number || st.st_nlink != 1)
		return fail(e, "create %s/%s: another process has replaced it; end that process",
			    dir->path, name);
	if (fchownat(node, "", b->options->uid, b->options->gid, AT_EMPTY_PATH) < 0)
		return fail_errno(e, "change the owner of %s/%s", dir->path, name);
	return 0;
}

/* Without root there is no mknod(), so the jail gets those of the host's nodes that exist. */
static int make_mount_point(struct builder *b, const struct dir *dir, const char *path,
			    struct err *e)
{
	if (access(path, F_OK) < 0)
		return 0;

	scoped_fd fd = dir_create_file(dir, basename(path), 0600, b->undo, e);
	if (fd < 0)
		return -1;
	b->jail->devices_to_bind[b->jail->bind_count++] = path;
	return 0;
}

static int add_device(struct builder *b, const struct dir *dir, const char *path, dev_t number,
		      struct err *e)
{
	int result = b->options->rootless ? make_mount_point(b, dir, path, e) :
					    make_node(b, dir, basename(path), number, e);

	return result < 0 ? explain_reuse(e) : 0;
}

static int add_devices(struct builder *b, struct err *e)
{
	const int userfaultfd = host_misc_minor("userfaultfd");

	if (!b->options->rootless && refuse_mount_flag(&b->dev, ST_NODEV, "nodev", e) < 0)
		return -1;
	if (add_device(b, &b->dev, "/dev/kvm", makedev(MISC_MAJOR, KVM_MINOR), e) < 0 ||
	    add_device(b, &b->net, "/dev/net/tun", makedev(MISC_MAJOR, TUN_MINOR), e) < 0)
		return -1;
	/* A container may forbid this one, which the monitor can do without. */
	if (add_device(b, &b->dev, "/dev/urandom", makedev(MEM_MAJOR, URANDOM_MINOR), e) < 0) {
		if (e->errnum != EPERM)
			return -1;
		text_print_err("Warning", e);
	}
	if (userfaultfd < 0)
		return 0;
	return add_device(b, &b->dev, "/dev/userfaultfd", makedev(MISC_MAJOR, userfaultfd), e);
}

static int open_exec_file(const char *path, struct stat *st, struct err *e)
{
	if (stat(path, st) < 0)
		return fail_errno(e, "examine --exec-file %s", path);
	if (!S_ISREG(st->st_mode) || (uint64_t)st->st_size > EXEC_FILE_SIZE_MAX)
		return fail(e, "--exec-file %s is invalid; name a regular file of at most 1 GiB",
			    path);

	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, st) < 0)
		return fail_errno(e, "open --exec-file %s", path);
	return fd_take(&fd);
}

static int set_old_copy_aside(struct builder *b, struct err *e)
{
	const struct dir *root = &b->jail->root;
	const char *name = b->options->name;
	struct stat st;

	if (fstatat(root->fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : fail_errno(e, "examine %s/%s", root->path, name);
	if (!S_ISREG(st.st_mode) || st.st_nlink != 1)
		return fail(e, "replace %s/%s: it is a link, or no regular file; remove it",
			    root->path, name);
	return undo_log_set_aside(b->undo, root, name, e);
}

static int copy_contents(int to, int from, off_t size)
{
	for (off_t done = 0; done < size;) {
		ssize_t sent = sendfile(to, from, &done, size - done);

		if (sent == 0)
			errno = ENODATA;
		if (sent <= 0)
			return -1;
	}
	return 0;
}

/* A copy, so that jails share no page of code, and none can change the file that others run. */
static int copy_exec_file(struct builder *b, int source, const struct stat *st, struct err *e)
{
	const struct options *options = b->options;
	const struct dir *root = &b->jail->root;

	if (set_old_copy_aside(b, e) < 0)
		return -1;

	scoped_fd copy = dir_create_file(root, options->name, 0600, b->undo, e);
	if (copy < 0)
		return -1;
	if (copy_contents(copy, source, st->st_size) < 0 ||
	    fchown(copy, options->uid, options->gid) < 0 ||
	    fchmod(copy, st->st_mode & ACCESSPERMS) < 0)
		return fail_errno(e, "copy %s into %s", options->exec_file, root->path);
	return 0;
}

static int change_owner(struct builder *b, const struct dir *dir, struct err *e)
{
	struct stat before;

	if (fstat(dir->fd, &before) < 0)
		return fail_errno(e, "examine %s", dir->path);
	undo_log_add(b->undo, CHANGED_OWNER, dir, ".")->before = before;
	if (fchown(dir->fd, b->options->uid, b->options->gid) < 0 || fchmod(dir->fd, 0700) < 0)
		return fail_errno(e, "change the owner and mode of %s", dir->path);
	return 0;
}

int jail_build(struct jail *jail, const struct options *options, struct undo_log *undo,
	       struct err *e)
{
	struct builder b = { .jail = jail, .options = options, .undo = undo };
	struct stat st;
	scoped_fd source = open_exec_file(options->exec_file, &st, e);

	*jail = (struct jail){ 0 };
	/* The devices come first: they show that a jail is in use before anything in it changes. */
	if (source < 0 || make_jail_dirs(&b, e) < 0 || add_devices(&b, e) < 0 ||
	    check_unused(&b, e) < 0 || copy_exec_file(&b, source, &st, e) < 0)
		return -1;
	if (change_owner(&b, &b.net, e) < 0 || change_owner(&b, &b.dev, e) < 0 ||
	    change_owner(&b, &b.run, e) < 0)
		return -1;
	return change_owner(&b, &jail->root, e);
}

int jail_write_pid(const struct jail *jail, const struct options *options, pid_t pid,
		   struct undo_log *undo, struct err *e)
{
	scoped_heap char *name = xasprintf("%s.pid", options->name), *text = xasprintf("%d", pid);
	scoped_fd fd = dir_create_file(&jail->root, name, 0644, undo, e);

	if (fd < 0)
		return explain_reuse(e);
	if (write_all(fd, text, strlen(text)) < 0)
		return fail_errno(e, "write %s/%s", jail->root.path, name);
	return 0;
}
