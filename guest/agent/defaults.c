#include "guest/agent/defaults.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"

#define OPEN_FILES_MAX (1 << 20) /* the default of fs.nr_open */
#define AGENT_OPEN_FILES 8192

static const struct {
	const char *name, *value;
} sysctls[] = {
	/* Any user may listen on a low port, and ping. */
	{ "net/ipv4/ip_unprivileged_port_start", "0" },
	{ "net/ipv4/ping_group_range", "0 2147483647" },
	/* A small guest's defaults stop builds and file watchers. Its memory is limit enough. */
	{ "fs/file-max", "9223372036854775807" },
	{ "fs/epoll/max_user_watches", "1048576" },
	{ "fs/inotify/max_user_watches", "1048576" },
	{ "vm/max_map_count", "1048576" },
	/* Distributions protect root from the other users in these ways. */
	{ "dev/tty/legacy_tiocsti", "0" },
	{ "fs/protected_hardlinks", "1" },
	{ "fs/protected_symlinks", "1" },
	{ "kernel/dmesg_restrict", "1" },
	{ "vm/mmap_min_addr", "65536" },
};

/* Their drivers check each request's privileges, so udev opens them to all too. */
static const char *const public_devices[] = { "/dev/fuse", "/dev/net/tun" };

int defaults_apply(struct err *e)
{
	scoped_fd dir = open("/proc/sys", O_PATH | O_CLOEXEC);

	/* The agent also runs on other kernels than Wick's, which may lack some of these. */
	for (size_t i = 0; i < ARRAY_SIZE(sysctls); i++) {
		if (file_set(dir, sysctls[i].name, sysctls[i].value) < 0 && errno != ENOENT)
			return fail_errno(e, "set /proc/sys/%s", sysctls[i].name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(public_devices); i++) {
		if (chmod(public_devices[i], 0666) < 0 && errno != ENOENT)
			return fail_errno(e, "open %s to all users", public_devices[i]);
	}
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ AGENT_OPEN_FILES, OPEN_FILES_MAX }) < 0)
		return fail_errno(e, "raise the limit on open files");
	/* Each command's cgroup limits its processes, and reports when that ends it. */
	if (setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) < 0)
		return fail_errno(e, "lift the limit on a user's processes");
	return 0;
}

/*
 * select() overruns its sets with a higher descriptor, and some programs close every possible
 * descriptor before an exec. A program that needs more raises its own limit, as under systemd.
 */
void defaults_limit_command(void)
{
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FD_SETSIZE, OPEN_FILES_MAX });
}
