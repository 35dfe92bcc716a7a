#include "sandbox/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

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

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static char *home_path(const char *name)
{
	const char *own = variable("WICK_HOME"), *data = variable("XDG_DATA_HOME");
	const char *home = variable("HOME");

	if (own)
		return xasprintf("%s/%s", own, name);
	if (data && *data == '/')
		return xasprintf("%s/wick/%s", data, name);
	return home ? xasprintf("%s/.local/share/wick/%s", home, name) : NULL;
}

static int make_folders(char *path)
{
	if (mkdir(path, 0700) == 0 || errno == EEXIST)
		return 0;
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		int result = access(path, F_OK) == 0 ? 0 : mkdir(path, 0700);
		*slash = '/';
		if (result < 0 && errno != EEXIST)
			return -1;
	}
	return mkdir(path, 0700) < 0 && errno != EEXIST ? -1 : 0;
}

char *store_folder(const char *name, struct err *e)
{
	char *path = home_path(name);

	if (!path) {
		(void)fail(e, "find Wick's data folder: HOME is not set; set it or WICK_HOME");
	} else if (make_folders(path) < 0) {
		(void)fail_errno(e, "create %s", path);
		(void)advise(e, "set WICK_HOME to a folder that you can write");
		free(path);
		path = NULL;
	}
	return path;
}

int store_nameless_file(struct err *e)
{
	scoped_heap char *folder = store_folder("tmp", e);

	if (!folder)
		return -1;

	int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 && errno == EOPNOTSUPP) {
		scoped_heap char *path = xasprintf("%s/XXXXXX", folder);

		fd = mkostemp(path, O_CLOEXEC);
		if (fd >= 0)
			unlink(path);
	}
	return fd < 0 ? fail_errno(e, "create a file in %s", folder) : fd;
}

int store_nameless_socket(int *handle, struct err *e)
{
	scoped_heap char *folder = store_folder("tmp", e);
	uint64_t random;

	if (!folder)
		return -1;

	/* Going through the folder's descriptor keeps the path within a socket address's limit. */
	scoped_fd folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (folder_fd < 0 || getrandom(&random, sizeof(random), 0) < 0)
		return fail_errno(e, "create a socket in %s", folder);

	scoped_heap char *path = xasprintf("/proc/self/fd/%d/%" PRIx64, folder_fd, random);
	scoped_fd fd = unix_listen(path, e);
	if (fd < 0)
		return wrap(e, "create a socket in %s", folder);
	*handle = open(path, O_PATH | O_CLOEXEC);

	int result = *handle < 0 ? fail_errno(e, "open a socket in %s", folder) : fd_take(&fd);
	unlink(path);
	return result;
}
