#include "sandbox/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <xxhash.h>

#include "base/fd.h"
#include "base/unix_socket.h"

char *installed_path(const char *name, struct err *e)
{
	scoped_heap char *self = realpath("/proc/self/exe", NULL);

	if (!self) {
		(void)fail_errno(e, "find Wick's files through /proc/self/exe");
		(void)advise(e, "mount /proc");
		return NULL;
	}
	return xasprintf("%s/%s", dirname(self), name);
}

int installed_open(const char *name, struct err *e)
{
	scoped_heap char *path = installed_path(name, e);
	int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;

	if (fd >= 0 || !path)
		return fd;
	(void)fail_errno(e, "open %s", path);
	return e->errnum == ENOENT ? advise(e, "build it with 'make guest'") : -1;
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

char *store_path(const char *name)
{
	const char *own = variable("WICK_HOME"), *data = variable("XDG_DATA_HOME");
	const char *home = variable("HOME");

	if (own)
		return xasprintf("%s/%s", own, name);
	if (data && *data == '/')
		return xasprintf("%s/wick/%s", data, name);
	errno = ENOENT;
	return home ? xasprintf("%s/.local/share/wick/%s", home, name) : NULL;
}

int store_open(const char *name, struct err *e)
{
	scoped_heap char *path = store_path(name);

	if (!path)
		return fail(e, "find Wick's data folder: HOME is not set; set it or WICK_HOME");

	int fd = make_folders(path, 0700) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	(void)fail_errno(e, "create %s", path);
	return advise(e, "set WICK_HOME to a folder that you can write");
}

int store_enter_tmp(struct err *e)
{
	scoped_fd tmp = store_open("tmp", e);

	if (tmp >= 0 && TEMP_FAILURE_RETRY(flock(tmp, LOCK_SH)) < 0)
		return fail_errno(e, "lock a folder in the store");
	return fd_take(&tmp);
}

int store_write(int folder, const char *name, const void *bytes, size_t len, struct err *e)
{
	scoped_fd fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 || write_all(fd, bytes, len) < 0 || fsync(fd) < 0)
		return fail_errno(e, "write %s to the store", name);
	return 0;
}

/* Each job has a byte of one empty file, so no lock leaves a name behind. */
int store_await_turn(const char *job, struct err *e)
{
	struct flock lock = { .l_type = F_WRLCK,
			      .l_start = (off_t)(XXH64(job, strlen(job), 0) >> 2),
			      .l_len = 1 };
	scoped_fd home = store_open(".", e);

	if (home < 0)
		return -1;

	scoped_fd fd = openat(home, "lock", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &lock)) < 0)
		return fail_errno(e, "lock the store");
	return fd_take(&fd);
}

/* Going through the folder's descriptor keeps the path within a socket address's limit. */
static char *temporary_path(int tmp)
{
	uint64_t random = 0;

	(void)!getrandom(&random, sizeof(random), 0);
	return xasprintf("/proc/self/fd/%d/%" PRIx64, tmp, random);
}

int store_nameless_file(struct err *e)
{
	scoped_fd tmp = store_enter_tmp(e);

	if (tmp < 0)
		return -1;

	int fd = openat(tmp, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 && errno == EOPNOTSUPP) {
		scoped_heap char *path = temporary_path(tmp);

		fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (fd >= 0)
			unlink(path);
	}
	return fd < 0 ? fail_errno(e, "create a file in the store") : fd;
}

int store_nameless_socket(int *handle, struct err *e)
{
	scoped_fd tmp = store_enter_tmp(e);

	if (tmp < 0)
		return -1;

	scoped_heap char *path = temporary_path(tmp);
	scoped_fd fd = unix_listen(path, e);
	if (fd < 0)
		return wrap(e, "create a socket in the store");
	*handle = open(path, O_PATH | O_CLOEXEC);

	int result = *handle < 0 ? fail_errno(e, "open a socket in the store") : fd_take(&fd);
	unlink(path);
	return result;
}
