/* The main thread clones commands without libc's help, so this one must take none of libc's locks.
 */
#include "guest/agent/mounts/replay.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/thread.h"
#include "proto/mount_changes.h"

#define READ_AHEAD_KIB "4032" /* four of the largest requests */

static int root, changes;

/* No link is followed, or a replay could reach the guest's own files. */
static int open_beneath(const char *path, uint64_t flags)
{
	const struct open_how how = { .flags = flags | O_DIRECTORY,
				      .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
}

/* Leaves *@path at the last name. */
static int open_parent(char **path)
{
	char *slash = strrchr(*path, '/');
	const char *dir = slash ? *path : ".";

	if (slash) {
		*slash = '\0';
		*path = slash + 1;
	}
	return open_beneath(dir, O_PATH);
}

static void replay_creation(int dir, const char *name, uint8_t type)
{
	setfsgid(REPLAY_CREATION);
	if (type == DT_DIR)
		mkdirat(dir, name, 0);
	else if (type == DT_LNK)
		(void)!symlinkat(".", dir, name);
	else
		mknodat(dir, name, DTTOIF(type), 0);
}

static void replay_rename(int dir, const char *name, char *to, uint8_t type)
{
	scoped_fd to_dir = open_parent(&to);

	setfsgid(type == DT_DIR ? REPLAY_DIR_RENAME : REPLAY_FILE_RENAME);
	(void)renameat(dir, name, to_dir, to);
}

/* The open drops the cached pages. A running program can be opened only for reading. */
static void replay_write(int dir, const char *name)
{
	const struct timespec only_mtime[] = { { .tv_nsec = UTIME_OMIT },
					       { .tv_nsec = UTIME_NOW } };
	const int flags = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;

	setfsgid(REPLAY_WRITE);

	scoped_fd fd = openat(dir, name, O_WRONLY | flags);
	if (fd < 0)
		fd = openat(dir, name, O_RDONLY | flags);
	if (fd >= 0)
		futimens(fd, only_mtime);
}

static void replay(const struct mount_change *change, char *path)
{
	char *second = strchr(path, '\0') + 1;
	scoped_fd dir = open_parent(&path);

	if (change->kind == CHANGE_IS_CREATION) {
		replay_creation(dir, path, change->type);
	} else if (change->kind == CHANGE_IS_REMOVAL) {
		setfsgid(change->type == DT_DIR ? REPLAY_DIR_REMOVAL : REPLAY_FILE_REMOVAL);
		unlinkat(dir, path, change->type == DT_DIR ? AT_REMOVEDIR : 0);
	} else if (change->kind == CHANGE_IS_RENAME) {
		replay_rename(dir, path, second, change->type);
	} else if (change->kind == CHANGE_IS_WRITE) {
		replay_write(dir, path);
	} else {
		setfsgid(REPLAY_WRITE);
		utimensat(dir, path, NULL, AT_SYMLINK_NOFOLLOW);
	}
	setfsgid(0);
}

static void list_dir(const char *path)
{
	static char entries[32 * KiB];
	scoped_fd dir = open_beneath(path, O_RDONLY);

	while (getdents64(dir, entries, sizeof(entries)) > 0)
		continue;
}

static uint64_t number_after(const char *status, const char *label, int base)
{
	const char *line = strstr(status, label);

	return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

/* virtio-fs does not pass a signal on, so a wait for a lock could not even be killed. */
static void check_signals(uint32_t thread)
{
	char path[sizeof("/proc/4294967295/status")], status[16 * KiB] = "";

	(void)snprintf(path, sizeof(path), "/proc/%u/status", thread);

	scoped_fd fd = open(path, O_RDONLY);
	(void)!read(fd, status, sizeof(status) - 1);

	/* A signal to the process goes to its first thread, and a fatal one then to all of them. */
	const bool is_first = number_after(status, "\nTgid:", 10) == thread;
	const uint64_t pending = number_after(status, "\nSigPnd:", 16) |
				 (is_first ? number_after(status, "\nShdPnd:", 16) : 0);
	if (pending & ~number_after(status, "\nSigBlk:", 16))
		(void)!write(changes, &thread, sizeof(thread));
}

static void handle(const struct mount_change *change, char *paths)
{
	if (change->kind <= CHANGE_IS_METADATA)
		replay(change, paths);
	else if (change->kind == CHANGE_FREES_INODES)
		file_set(AT_FDCWD, "/proc/sys/vm/drop_caches", "2");
	else if (change->kind == CHANGE_LISTS_DIR)
		list_dir(paths);
	else if (change->kind == CHANGE_CHECKS_SIGNALS)
		check_signals(change->thread);
}

static void widen_read_ahead(void)
{
	char path[sizeof("/sys/class/bdi/0:4294967295/read_ahead_kb")];
	struct stat st = { 0 };

	fstat(root, &st);
	(void)snprintf(path, sizeof(path), "/sys/class/bdi/0:%u/read_ahead_kb", minor(st.st_dev));
	file_set(AT_FDCWD, path, READ_AHEAD_KIB);
}

static void *run(void *unused)
{
	static char batch[MOUNT_CHANGES_READ];
	struct mount_change change;

	/* A command that is being started must not inherit what this thread has open for writing.
	 */
	unshare(CLONE_FILES);
	close_range(0, root - 1, 0);
	close_range(root + 1, ~0U, 0);
	widen_read_ahead();
	changes = openat(root, MOUNT_CHANGES, O_RDWR);
	for (ssize_t len; (len = read(changes, batch, sizeof(batch))) > 0;) {
		for (char *at = batch; at < batch + len; at += sizeof(change) + change.len) {
			memcpy(&change, at, sizeof(change));
			handle(&change, at + sizeof(change));
		}
	}
	fd_drop(&changes);
	return NULL;
}

int replay_start(int dir, struct err *e)
{
	pthread_t thread;

	root = dir;
	return thread_start(&thread, run, NULL, e);
}
