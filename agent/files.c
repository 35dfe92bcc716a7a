#include "agent/files.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "agent/entry.h"
#include "base/fd.h"
#include "base/folder.h"

#define PIECE (128 * KiB)
#define OPEN_FOLDERS_MAX 64

int files_stat(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_resolve(arguments[0], user);

	return entry_write(path, e);
}

static int is_child(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int list(const char *folder, uint64_t depth, struct err *e)
{
	struct dirent **entries;
	const int count = scandir(folder, &entries, is_child, alphasort);
	int result = 0;

	if (count < 0)
		return fail_errno(e, "list %s", folder);
	for (int i = 0; i < count; free(entries[i++])) {
		scoped_heap char *path = path_join(folder, entries[i]->d_name);
		const bool descends = depth > 1 && entries[i]->d_type == DT_DIR;

		/* It may have been removed meanwhile. */
		if (result == 0 &&
		    (entry_write(path, e) < 0 || (descends && list(path, depth - 1, e))))
			result = e->errnum == ENOENT ? 0 : -1;
	}
	free(entries);
	return result;
}

int files_list(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_resolve(arguments[0], user);

	return list(path, strtoull(arguments[1], NULL, 10), e);
}

static int make_folder(const char *path, const struct user *user)
{
	return mkdir(path, 0755) < 0 ? -1 : chown(path, user->uid, user->gid);
}

static int make_parents(char *path, const struct user *user, struct err *e)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (make_folder(path, user) < 0 && errno != EEXIST)
			return fail_errno(e, "create %s", path);
	}
	return 0;
}

int files_make_folder(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_resolve(arguments[0], user);
	struct stat st;

	if (make_parents(path, user, e) < 0)
		return -1;
	if (make_folder(path, user) == 0)
		return entry_write(path, e);
	if (errno == EEXIST && stat(path, &st) == 0 && !S_ISDIR(st.st_mode))
		errno = ENOTDIR;
	return fail_errno(e, "create %s", path);
}

int files_move(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *from = path_resolve(arguments[0], user);
	scoped_heap char *to = path_resolve(arguments[1], user);

	if (lstat(from, &(struct stat){ 0 }) < 0)
		return fail_errno(e, "move %s", from);
	if (make_parents(to, user, e) < 0)
		return -1;
	return rename(from, to) < 0 ? fail_errno(e, "move %s to %s", from, to) : entry_write(to, e);
}

static int remove_one(const char *path, const struct stat *st, int type, struct FTW *place)
{
	return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

int files_remove(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_resolve(arguments[0], user);

	if (nftw(path, remove_one, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT)
		return fail_errno(e, "remove %s", path);
	return 0;
}

static int copy(int from, int to, uint64_t most)
{
	scoped_heap char *piece = xrealloc(NULL, PIECE);

	for (ssize_t got; most; most -= got) {
		got = read(from, piece, min_u64(most, PIECE));
		if (got <= 0)
			return (int)got;
		if (write_all(to, piece, got) < 0)
			return -1;
	}
	return 0;
}

/* A FIFO or a device might never end. */
static int open_regular(const char *path, int flags, struct stat *st)
{
	scoped_fd fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);

	if (fd < 0 || fstat(fd, st) < 0)
		return -1;
	errno = S_ISDIR(st->st_mode) ? EISDIR : EINVAL;
	return S_ISREG(st->st_mode) ? fd_take(&fd) : -1;
}

int files_read(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_resolve(arguments[0], user);
	const long long offset = strtoll(arguments[1], NULL, 10);
	uint64_t most = strtoull(arguments[2], NULL, 10);
	struct stat st;
	scoped_fd fd = open_regular(path, O_RDONLY, &st);

	if (fd < 0)
		return fail_errno(e, "read %s", path);

	/* The sizes in /proc and /sys are made up. */
	const bool is_sized = st.st_blocks || st.st_size > 64 * 1024;
	struct agent_extent extent = { AGENT_UNKNOWN_SIZE };
	if (is_sized) {
		extent.size = st.st_size;
		extent.offset = offset < 0 ? extent.size - min_u64(-offset, extent.size) :
					     min_u64(offset, extent.size);
		extent.len = most = min_u64(most, extent.size - extent.offset);
		lseek(fd, (off_t)extent.offset, SEEK_SET);
	}
	if (write_all(STDOUT_FILENO, &extent, sizeof(extent)) < 0 ||
	    copy(fd, STDOUT_FILENO, is_sized ? most : UINT64_MAX) < 0)
		return fail_errno(e, "read %s", path);
	return 0;
}

static int set_metadata(int fd, char *pairs)
{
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

/* The old content stays until the new has all arrived, and the file keeps its inode. */
static int overwrite(int fd, char *path)
{
	char *slash = strrchr(path, '/');
	scoped_heap char *folder = xasprintf("%.*s/", (int)(slash - path), path);
	scoped_fd spool = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (spool < 0)
		return ftruncate(fd, 0) < 0 ? -1 : copy(STDIN_FILENO, fd, UINT64_MAX);
	if (copy(STDIN_FILENO, spool, UINT64_MAX) < 0)
		return -1;

	const off_t size = lseek(spool, 0, SEEK_CUR);
	if ((size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && errno == ENOSPC) ||
	    lseek(spool, 0, SEEK_SET) < 0 || copy(spool, fd, size) < 0)
		return -1;
	return ftruncate(fd, size);
}

int files_write(char **arguments, const struct user *user, struct err *e)
{
	scoped_heap char *path = path_resolve(arguments[0], user);
	struct stat st;

	if (make_parents(path, user, e) < 0)
		return -1;

	scoped_fd fd = open_regular(path, O_WRONLY | O_CREAT, &st);
	if (fd < 0)
		return fail_errno(e, "write %s", path);
	if (st.st_uid != user->uid || st.st_gid != user->gid)
		(void)!fchown(fd, user->uid, user->gid); /* which /proc and /sys refuse */
	if ((st.st_size ? overwrite(fd, path) : copy(STDIN_FILENO, fd, UINT64_MAX)) < 0) {
		(void)fail_errno(e, "write %s", path);
		if (!st.st_size)
			(void)!ftruncate(fd, 0); /* or the disk would stay full */
		return -1;
	}
	return set_metadata(fd, arguments[1]) < 0 ? fail_errno(e, "set the metadata of %s", path) :
						    entry_write(path, e);
}
