#include "sandbox/store/installed_programs.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include "sandbox/store.h"

char *installed_path(const char *name, struct err *e)
{
	char self[PATH_MAX] = "";

	/* After an upgrade this is "FOLDER/NAME (deleted)", which realpath() would not find. */
	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0) {
		(void)fail_errno(e, "find Wick's files through /proc/self/exe");
		(void)advise(e, "mount /proc");
		return NULL;
	}
	return xasprintf("%s/%s", dirname(self), name);
}

static int open_installed(const char *name, int flags, const char *make_target, struct err *e)
{
	scoped_heap char *path = installed_path(name, e);

	if (!path)
		return -1;

	const int fd = open(path, flags | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	(void)fail_errno(e, "open %s", path);
	return e->errnum == ENOENT ? advise(e, "build it with 'make %s'", make_target) : -1;
}

int installed_open(const char *name, struct err *e)
{
	return open_installed(name, O_RDONLY, "guest", e);
}

int installed_helper(enum helper helper, struct err *e)
{
	static const char *const names[] = { "wick-vmm", "wick-egress", "wick-fs" };
	static int fds[HELPER_COUNT] = { -1, -1, -1 };

	if (fds[helper] < 0)
		fds[helper] = open_installed(names[helper], O_PATH, "all", e);
	return fds[helper];
}
