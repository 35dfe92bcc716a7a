/* The built-ins for single files. They run as root, and the user owns what they create. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "guest/agent/builtins/file_info.h"
#include "proto/archive/index.h"

#define CHUNK_SIZE (128 * KiB)
#define OPEN_DIRS_MAX 64

int files_stat(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = user_resolve_path(argv[0], user);

	return file_info_write(path, e);
}

static int is_child(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int list(const char *dir, uint64_t depth, struct err *e)
{
	struct dirent **entries;
	const int count = scandir(dir, &entries, is_child, alphasort);
	int result = 0;

	if (count < 0)
		return fail_errno(e, "list %s", dir);
	for (int i = 0; i < count; free(entries[i++])) {
		scoped_heap char *path = path_join(dir, entries[i]->d_name);
		const bool descends = depth > 1 && entries[i]->d_type == DT_DIR;

		/* An entry may have been removed meanwhile. */
		if (result == 0 &&
		    (file_info_write(path, e) < 0 || (descends && list(path, depth - 1, e))))
			result = e->errnum == ENOENT ? 0 : -1;
	}
	free(entries);
	return result;
}

int files_list(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = user_resolve_path(argv[0], user);

	return list(path, strtoull(argv[1], NULL, 10), e);
}

static int make_dir(const char *path, const struct user *user)
{
	if (mkdir(path, 0755) < 0)
		return -1;
	return chown(path, user->uid, user->gid);
}

static int make_parents(char *path, const struct user *user, struct err *e)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (make_dir(path, user) < 0 && errno != EEXIST)
			return fail_errno(e, "create %s", path);
	}
	return 0;
}

int files_make_dir(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = user_resolve_path(argv[0], user);
	struct stat st;

	if (make_parents(path, user, e) < 0)
		return -1;
	if (make_dir(path, user) == 0)
		return file_info_write(path, e);
	if (errno == EEXIST && stat(path, &st) == 0 && !S_ISDIR(st.st_mode))
		errno = ENOTDIR;
	return fail_errno(e, "create %s", path);
}

int files_move(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *from = user_resolve_path(argv[0], user);
	scoped_heap char *to = user_resolve_path(argv[1], user);

	if (lstat(from, &(struct stat){ 0 }) < 0)
		return fail_errno(e, "move %s", from);
	if (make_parents(to, user, e) < 0)
		return -1;
	if (rename(from, to) < 0)
		return fail_errno(e, "move %s to %s", from, to);
	return file_info_write(to, e);
}

static int remove_one(const char *path, const struct stat *st, int type, struct FTW *position)
{
	return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

int files_remove(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = user_resolve_path(argv[0], user);

	if (nftw(path, remove_one, OPEN_DIRS_MAX, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT)
		return fail_errno(e, "remove %s", path);
	return 0;
}

static int copy(int from, int to, uint64_t max_len)
{
	scoped_heap char *chunk = xrealloc(NULL, CHUNK_SIZE);

	for (ssize_t got; max_len; max_len -= got) {
		got = read(from, chunk, min_u64(max_len, CHUNK_SIZE));
		if (got <= 0)
			return (int)got;
		if (write_all(to, chunk, got) < 0)
			return -1;
	}
	return 0;
}

/* A FIFO or a device might never end. */
static int check_regular(const struct stat *st)
{
	errno = S_ISDIR(st->st_mode) ? EISDIR : EINVAL;
	return S_ISREG(st->st_mode) ? 0 : -1;
}

static int open_regular(const char *path, int flags, struct stat *st)
{
	scoped_fd fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);

	if (fd < 0 || fstat(fd, st) < 0 || check_regular(st) < 0)
		return -1;
	return fd_take(&fd);
}

int files_read(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = user_resolve_path(argv[0], user);
	const long long offset = strtoll(argv[1], NULL, 10);
	uint64_t max_len = strtoull(argv[2], NULL, 10);
	struct stat st;
	scoped_fd fd = open_regular(path, O_RDONLY, &st);

	if (fd < 0)
		return fail_errno(e, "read %s", path);

	/* The sizes in /proc and /sys are made up. */
	const bool is_sized = st.st_blocks || st.st_size > 64 * 1024;
	struct agent_extent extent = { .size = AGENT_UNKNOWN_SIZE };
	if (is_sized) {
		extent.size = st.st_size;
		extent.offset = offset < 0 ? extent.size - min_u64(-offset, extent.size) :
					     min_u64(offset, extent.size);
		extent.len = max_len = min_u64(max_len, extent.size - extent.offset);
		lseek(fd, (off_t)extent.offset, SEEK_SET);
	}
	if (write_all(STDOUT_FILENO, &extent, sizeof(extent)) < 0 ||
	    copy(fd, STDOUT_FILENO, is_sized ? max_len : UINT64_MAX) < 0)
		return fail_errno(e, "read %s", path);
	return 0;
}

static int set_metadata(int fd, const char *lines)
{
	scoped_heap char *copy = xstrdup(lines);
	char *pairs = copy;
	char names[2 * AGENT_METADATA_MAX];
	const ssize_t len = flistxattr(fd, names, sizeof(names));

	for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
		if (strncmp(name, METADATA_PREFIX, strlen(METADATA_PREFIX)) == 0)
			fremovexattr(fd, name);
	}
	for (char *value; (value = strsep(&pairs, "\n")) && *value;) {
		scoped_heap char *name = xasprintf(METADATA_PREFIX "%s", strsep(&value, ":"));

		if (value && fsetxattr(fd, name, value, strlen(value), 0) < 0)
			return -1;
	}
	return 0;
}

/* An upload goes to an unnamed spool file first, so an interrupted upload changes nothing. */
struct upload {
	const char *path, *metadata;
	const struct user *user;
	int spool;
};

/* Uses the nearest existing directory above @path, so that the spool can be linked there. */
static int open_spool(const char *path)
{
	scoped_heap char *dir = realpath(path, NULL) ?: xstrdup(path);
	const int flags = O_TMPFILE | O_RDWR | O_CLOEXEC;
	int fd;

	do {
		*strrchr(dir, '/') = '\0';
		fd = open(*dir ? dir : "/", flags, 0644);
	} while (fd < 0 && errno == ENOENT && *dir);

	/* File systems such as /proc and /sys do not support O_TMPFILE. */
	if (fd < 0)
		fd = open("/", flags, 0644);
	if (fd < 0)
		fd = memfd_create("upload", MFD_CLOEXEC);
	return fd;
}

static void chown_to_user(int fd, const struct user *user)
{
	(void)!fchown(fd, user->uid, user->gid); /* which /proc and /sys refuse */
}

/* Watchers have only seen the file appear, and many wait for a write or a close. */
static void notify_watchers(const struct upload *upload)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { .tv_nsec = UTIME_NOW } };
	scoped_fd fd = open_regular(upload->path, O_WRONLY | O_NOFOLLOW, &(struct stat){ 0 });

	if (fd < 0)
		return;
	if (upload->user->uid || upload->user->gid)
		chown_to_user(fd, upload->user);
	futimens(fd, times);
}

/* Fails if the name is taken, or on another file system than the spool. */
static int link_spool(const struct upload *upload)
{
	chown_to_user(upload->spool, upload->user);
	if (linkat(upload->spool, "", AT_FDCWD, upload->path, AT_EMPTY_PATH) < 0)
		return -1;
	notify_watchers(upload);
	return 0;
}

/* A file that exists keeps its inode, and so its mode, its links and its readers. */
static int copy_spool(const struct upload *upload)
{
	const off_t size = lseek(upload->spool, 0, SEEK_END);
	struct stat st;
	scoped_fd fd = open_regular(upload->path, O_WRONLY | O_CREAT, &st);

	if (fd < 0)
		return -1;
	if (size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && errno == ENOSPC)
		return -1;
	if (st.st_uid != upload->user->uid || st.st_gid != upload->user->gid)
		chown_to_user(fd, upload->user);
	if (lseek(upload->spool, 0, SEEK_SET) < 0 || copy(upload->spool, fd, size) < 0)
		return -1;
	if (st.st_size > size && ftruncate(fd, size) < 0)
		return -1;
	return set_metadata(fd, upload->metadata);
}

/* A client's disconnect kills this process group, which must not stop the copy halfway. */
static int copy_spool_in_own_session(const struct upload *upload)
{
	const pid_t pid = fork();
	int status;

	if (pid == 0) {
		setsid();

		const bool is_new = lstat(upload->path, &(struct stat){ 0 }) < 0;
		const int cause = copy_spool(upload) < 0 ? errno : 0;
		if (cause && is_new)
			unlink(upload->path);
		_exit(cause);
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		return -1;
	errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
	return errno ? -1 : 0;
}

int files_write(char **argv, const struct user *user, struct err *e)
{
	scoped_heap char *path = user_resolve_path(argv[0], user);
	struct stat st;

	/* A wrong path is refused before its content has been sent. */
	if (stat(path, &st) == 0 ? check_regular(&st) < 0 : errno != ENOENT)
		return fail_errno(e, "write %s", path);

	scoped_fd spool = open_spool(path);
	const struct upload upload = {
		.path = path, .metadata = argv[1], .user = user, .spool = spool
	};
	if (spool < 0 || copy(STDIN_FILENO, spool, UINT64_MAX) < 0)
		return fail_errno(e, "write %s", path);
	if (set_metadata(spool, upload.metadata) < 0)
		return fail_errno(e, "set the metadata of %s", path);
	if (make_parents(path, user, e) < 0)
		return -1;
	if (link_spool(&upload) < 0 && copy_spool_in_own_session(&upload) < 0)
		return fail_errno(e, "write %s", path);
	return file_info_write(path, e);
}
