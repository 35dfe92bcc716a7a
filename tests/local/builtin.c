/* Does the agent's builtin that argv[0] names, with the folder "guest" as its root. */
#include "guest/agent/builtin.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "tests/fuzz/rig/wrap.h"

/* It would wait for every disk of the machine. */
WRAP(void, sync, void)
{
}

static int map_root(const char *path, unsigned id)
{
	scoped_fd file = open(path, O_WRONLY | O_CLOEXEC);

	return dprintf(file, "0 %u 1\n", id) < 0 ? -1 : 0;
}

static int become_root(void)
{
	const uid_t uid = geteuid();
	const gid_t gid = getegid();

	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		return -1;

	scoped_fd groups = open("/proc/self/setgroups", O_WRONLY | O_CLOEXEC);
	if (dprintf(groups, "deny") < 0 || map_root("/proc/self/uid_map", uid) < 0)
		return -1;
	return map_root("/proc/self/gid_map", gid);
}

int main(int argc, char **argv)
{
	static const struct user root;
	struct err e;

	mkdir("guest", 0755);
	mkdir("guest/dev", 0755);
	mkdir("guest/proc", 0755);
	if (become_root() < 0 || mount("/proc", "guest/proc", NULL, MS_BIND | MS_REC, NULL) < 0 ||
	    chroot("guest") < 0 || chdir("/") < 0)
		(void)fail_errno(&e, "enter the guest's folder");
	else if (builtin_do(argv, &root, &e) == 0)
		return EXIT_SUCCESS;
	(void)fprintf(stderr, "%s\n", e.text);
	return EXIT_FAILURE;
}
